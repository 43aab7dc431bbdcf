// Package probe is the plugin that the conformance suite runs in every runtime.
package probe

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Args tell the probe action what to do.
type Args struct {
	Do    string `json:"do"`
	Name  string `json:"name,omitempty"`
	Value string `json:"value,omitempty"`
	N     int    `json:"n,omitempty"`
}

// Text is the argument of the echo and guarded actions.
type Text struct {
	Text string `json:"text"`
}

type probe struct {
	instance string
	stale    sdk.Host
	hoard    [][]byte
	ended    chan string
}

// Plugin returns a fresh probe.
func Plugin() sdk.Plugin {
	p := &probe{ended: make(chan string, 100)}
	echo := func(_ context.Context, _ *sdk.Call, args Text) (sdk.Result, error) { return sdk.Text(args.Text), nil }
	act := sdk.Handle("probe", "Does as it is told.", func(ctx context.Context, call *sdk.Call, args Args) (sdk.Result, error) {
		text, err := p.do(ctx, call, args)
		return sdk.Text(text), err
	})
	act.OwnTimeout = true // which only a trusted plugin may claim
	listed := sdk.Handle("listed", "", echo)
	listed.ListTools = func(_ context.Context, call *sdk.Call) ([]core.Tool, error) {
		return []core.Tool{{Name: "tool_of_" + call.Session}}, nil
	}
	return sdk.Plugin{
		Name:        "probe",
		Handlers:    []sdk.Handler{act, listed, sdk.Handle("echo", "Repeats a text.", echo), sdk.Handle("guarded", "", echo)},
		Guards:      []sdk.Guard{{Name: "gate", Kinds: []string{"guarded"}, Func: p.guard}},
		Subscribers: []sdk.Subscriber{{Name: "notes", Kinds: []string{"note"}, Func: p.note}},
		Start:       p.start,
		EndSession:  func(_ context.Context, session string) { p.ended <- session },
		Close: func(context.Context) error {
			if os.Getenv("PROBE_LOUD") != "" {
				fmt.Print("closed ", p.instance)
			}
			return nil
		},
	}
}

// Wide returns a plugin with 500 handlers, from tool0 to tool499.
func Wide() sdk.Plugin {
	p := sdk.Plugin{Name: "probe"}
	for i := range 500 {
		p.Handlers = append(p.Handlers, sdk.Handle("tool"+strconv.Itoa(i), "Repeats what it is told to do.",
			func(_ context.Context, _ *sdk.Call, args Args) (sdk.Result, error) { return sdk.Text(args.Do), nil }))
	}
	return p
}

func (p *probe) start(_ context.Context, host sdk.Host) error {
	if _, refused, _ := host.SharedKV().Get("refuse"); refused {
		return errors.New("told not to start")
	}
	p.instance = rand.Text()
	return nil
}

func (p *probe) guard(ctx context.Context, call *sdk.Call) (sdk.Verdict, error) {
	switch text := call.Args.String("text"); text {
	case "deny", "ask":
		return sdk.Verdict{Decision: core.Decision(text), Reason: "the gate says " + text}, nil
	case "rewrite":
		return sdk.Verdict{Decision: core.Rewrite, Args: `{"text":"rewritten"}`}, nil
	case "panic", "exit", "wait":
		_, err := p.do(ctx, call, Args{Do: text})
		return sdk.Verdict{Decision: core.Allow}, err
	}
	return sdk.Verdict{Decision: core.Allow}, nil
}

// note acts on a note's content, and then publishes that it has seen it.
func (p *probe) note(ctx context.Context, call *sdk.Call, e sdk.Event) error {
	switch e.Content {
	case "fail", "panic", "exit", "wait":
		_, err := p.do(ctx, call, Args{Do: e.Content})
		return err
	case "flaky":
		if _, again, _ := call.KV().Get("flaky"); !again {
			return errors.Join(errors.New("not this time"), call.KV().Put("flaky", nil))
		}
	case "breed":
		for range 2 {
			_, _ = call.Publish(core.NewObservation("note", "breed", nil))
		}
		return nil
	}
	seen := core.NewObservation("seen", strconv.Itoa(len(e.Content)), nil)
	seen.About = core.RefTo(e.ID)
	_, err := call.Publish(seen)
	return err
}

func recurse(n int) int { return recurse(n+1) + recurse(n+2) }

func (p *probe) do(ctx context.Context, call *sdk.Call, a Args) (string, error) {
	switch a.Do {
	case "linger":
		time.Sleep(time.Duration(a.N) * time.Millisecond)
		fallthrough
	case "call":
		return fmt.Sprint(call.Session, " ", call.ID, " ", call.Source, " ", call.Workspace), nil
	case "instance":
		return p.instance, nil
	case "pid":
		namespace, err := os.Readlink("/proc/self/ns/pid")
		return strconv.Itoa(os.Getpid()) + " " + namespace, err
	case "ended":
		return <-p.ended, nil
	case "now":
		return time.Now().Format(time.RFC3339), nil
	case "fail":
		return "", errors.New("it went wrong")
	case "refuse":
		return "", core.Errorf(core.ErrInvalidArguments, "not like that")
	case "panic":
		panic("the probe gave up")
	case "panic-elsewhere":
		go func() { panic("the probe gave up elsewhere") }()
		time.Sleep(time.Hour)
	case "exit":
		os.Exit(3)
	case "wait":
		select {
		case <-ctx.Done():
		case <-time.After(time.Hour):
		}
		return "", ctx.Err()
	case "sign-and-sleep":
		if err := call.SharedKV().Put(call.Session, nil); err != nil {
			return "", err
		}
		fallthrough
	case "sleep":
		time.Sleep(time.Hour)
	case "spin":
		for {
		}
	case "recurse":
		return strconv.Itoa(recurse(0)), nil
	case "allocate":
		for a.N == 0 || len(p.hoard) < a.N {
			p.hoard = append(p.hoard, []byte(strings.Repeat("x", 1<<20)))
		}
		p.hoard = nil
	case "large":
		return strings.Repeat("x", a.N), nil
	case "print":
		for range max(a.N, 1) {
			fmt.Print(a.Name)
			fmt.Println(a.Value)
		}
	case "flood":
		block := []byte(strings.Repeat(strings.Repeat("x", 1023)+"\n", 1024))
		for range a.N {
			os.Stderr.Write(block)
		}
	case "env":
		return os.Getenv(a.Name), nil
	case "open":
		data, err := os.ReadFile(a.Name)
		return string(data), err
	case "create":
		return "", os.WriteFile(a.Name, []byte(a.Value), 0o666)
	default:
		return p.service(call, a)
	}
	return "", nil
}

func (p *probe) service(call *sdk.Call, a Args) (string, error) {
	op, shared := strings.CutPrefix(a.Do, "shared-")
	kv := call.KV()
	if shared {
		kv = call.SharedKV()
	}
	switch op {
	case "log":
		call.Log(sdk.LevelWarn, a.Name+a.Value, "plugin", a.Name+a.Value)
	case "progress":
		call.Progress(a.Name)
		call.Progress(a.Value)
	case "settings":
		settings := Text{"default"}
		err := call.Settings(&settings)
		return settings.Text, err
	case "secret":
		value, err := call.Secret(a.Name)
		return strconv.Itoa(len(value)), err
	case "get":
		value, found, err := kv.Get(a.Name)
		return fmt.Sprint(string(value), " ", found), err
	case "put":
		return "", kv.Put(a.Name, []byte(a.Value+strings.Repeat("x", a.N)))
	case "delete":
		return "", kv.Delete(a.Name)
	case "keys":
		keys, err := kv.Keys(a.Name)
		return strings.Join(keys, ","), err
	case "read":
		data, err := call.ReadFile(a.Name)
		return strings.ToUpper(string(data)), err // which the stream would not mask
	case "write":
		return "", call.WriteFile(a.Name, []byte(a.Value))
	case "list":
		names, err := call.ReadDir(a.Name)
		return strings.Join(names, ","), err
	case "http":
		r, err := call.HTTP(sdk.HTTPRequest{Method: "POST", URL: a.Name, Body: []byte(a.Value), Header: map[string][]string{"X-Probe": {"hello"}}})
		return fmt.Sprint(r.Status, " ", r.Header["X-Reply"], " ", string(r.Body)), err
	case "events":
		events, err := call.Events(int64(a.N), 2, strings.Fields(a.Name)...)
		text := ""
		for _, e := range events {
			text += fmt.Sprint(e.ID, ":", e.Kind(), " ")
		}
		return text, err
	case "publish":
		e, err := core.ParseEvent(a.Value)
		if err != nil {
			return "", err
		}
		id, err := call.Publish(e)
		return strconv.FormatInt(id, 10), err
	case "again": // asks for itself, without end
		_, err := call.Publish(core.NewAction(core.SourceAgent, "probe", a))
		return "", err
	case "keep-host":
		p.stale = call.Host
	case "use-kept-host":
		return "", p.stale.KV().Put("stale", nil)
	default:
		return "", errors.New("the probe cannot " + a.Do)
	}
	return "", nil
}
