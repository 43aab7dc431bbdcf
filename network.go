package ohfw

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/hosts"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

// This file puts the sandbox's questions about hosts to the user. Each is an action that is
// held for approval, so it is logged, shown and decided like any other, and guards can deny it.

const (
	// networkGuard is a name that no plugin can have.
	networkGuard = "[sandbox] network"
	// hostsKey is where a session's bucket lists the hosts that its user has allowed. The log
	// is not asked, since an imported one could claim anything.
	hostsKey = "hosts"
	// hostsFile, in OHFW_HOME, lists the hosts that are always allowed.
	hostsFile = "hosts"
)

type networkArgs struct {
	Host string `json:"host"`
	Name string `json:"name,omitempty"` // that leads to Host
}

func (h *Host) asksAboutHosts() bool {
	return h.sandbox.Asks() && (h.cfg.Approve != nil || h.cfg.Attended)
}

func (h *Host) loadNetworkQuestion() error {
	if !h.asksAboutHosts() {
		return nil
	}
	allow := registry.Handler{
		Spec:    core.Spec{Kind: core.KindNetworkAccess, Description: "Ask whether a session's commands may reach a host."},
		Handler: core.HandlerFunc(confirmHost),
		Hidden:  true,
	}
	ask := registry.Guard{Name: networkGuard, Kinds: []string{core.KindNetworkAccess}, Guard: core.GuardFunc(askAboutHost)}
	return h.registry.Add(registry.Plugin{Name: networkGuard, Handlers: []registry.Handler{allow}, Guards: []registry.Guard{ask}})
}

func askAboutHost(_ context.Context, call *core.Call) (core.Verdict, error) {
	if call.Source != core.SourceEnvironment {
		return core.Verdict{Decision: core.Deny, Reason: "only the sandbox asks this; to open a host, use [sandbox] hosts"}, nil
	}
	reason := "a command or a page wants to reach " + call.Args.String("host")
	if name := call.Args.String("name"); name != "" {
		reason += ", the private address of " + name
	}
	return core.Verdict{Decision: core.Ask, Reason: reason}, nil
}

func confirmHost(_ context.Context, call *core.Call) (core.Result, error) {
	return core.Result{Content: "Commands and the browser may reach " + call.Args.String("host") + "."}, nil
}

// askForNetwork is [sandbox.Config.Ask].
func (h *Host) askForNetwork(ctx context.Context, id string, q sandbox.Question) (bool, error) {
	s := h.Live(id)
	if s == nil {
		return false, sandbox.ErrNobodyToAsk
	}
	allowed, err := s.allowedHosts(ctx)
	switch {
	case err != nil:
		return false, err
	case slices.Contains(allowed, q.Host):
		return true, nil
	case !h.asksAboutHosts():
		return false, sandbox.ErrNobodyToAsk
	}
	answer, err := s.dispatcher.Do(ctx, core.NewAction(core.SourceEnvironment, core.KindNetworkAccess, networkArgs(q)))
	rejected := answer.Observation == core.KindUserRejected
	if err != nil && !rejected {
		return false, err
	}
	approved, remark := s.decision(ctx, answer, q.Host)
	switch {
	case remark == core.RemarkUnasked:
		return false, sandbox.ErrNobodyToAsk
	case rejected:
		return false, nil
	case !approved:
		return false, errors.New("a guard changed the question")
	case remark == core.RemarkAlways && q.Host != sandbox.WholeNetwork:
		h.allowAlways(q.Host)
		return true, nil
	}
	return true, s.rememberHost(ctx, q.Host)
}

// decision reads whether the user approved this very host, and what they remarked.
func (s *Session) decision(ctx context.Context, answer core.Event, host string) (approved bool, remark string) {
	asked := ""
	for e, err := range s.stream.Read(ctx, answer.Cause.ID) {
		switch {
		case err != nil || e.ID >= answer.ID:
			return approved, remark
		case e.About != answer.Cause:
		case e.Asks():
			asked = e.Extras.Object("args").String("host")
		case e.Requested() != "":
			approved = e.Requested() == core.StateUserConfirmed && asked == host
			remark = e.Args.String("thought")
		}
	}
	return approved, remark
}

func (s *Session) allowedHosts(ctx context.Context) ([]string, error) {
	stored, err := s.host.store.Bucket(s.ID(), stream.SessionBucket).Get(ctx, hostsKey)
	if errors.Is(err, stream.ErrNotFound) {
		return nil, nil
	}
	return strings.Split(string(stored), "\n"), err
}

func (s *Session) rememberHost(ctx context.Context, host string) error {
	s.allowing.Lock()
	defer s.allowing.Unlock()
	allowed, err := s.allowedHosts(ctx)
	if err != nil {
		return err
	}
	return s.host.store.Bucket(s.ID(), stream.SessionBucket).Put(ctx, hostsKey, []byte(strings.Join(append(allowed, host), "\n")))
}

func (h *Host) allowAlways(host string) {
	h.sandbox.Allow(host)
	path := h.inHome(hostsFile)
	if path == "" {
		return
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		_, err = file.WriteString("\n" + host + "\n") // The user's editor may have left the last line open.
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		h.cfg.Logger.Warn("the host is allowed only until ohfw ends; add it to [sandbox] hosts", "host", host, "error", err)
	}
}

var lineEnd = regexp.MustCompile(`\r\n?|\n`)

// alwaysAllowed reads the file of hosts, which has one on a line.
func (h *Host) alwaysAllowed() (allowed []string, err error) {
	path := h.inHome(hostsFile)
	text, err := textfile.Read(path)
	if path == "" || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for i, line := range lineEnd.Split(string(text), -1) {
		host, _, _ := strings.Cut(line, "#")
		if host = strings.TrimSpace(host); host == "" {
			continue
		}
		if err := hosts.Check(host); err != nil {
			return nil, fmt.Errorf("%s:%d: %.80q %w", path, i+1, host, err)
		}
		allowed = append(allowed, host)
	}
	return allowed, err
}
