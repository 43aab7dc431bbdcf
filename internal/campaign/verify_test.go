//go:build linux

package campaign

import (
	"hash/crc32"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
)

// ack is an event that a host showed to its client.
type ack struct {
	session string
	id      int
	sum     uint32
}

// hear takes in one line from a host, and reports whether it announces an action.
func (r *round) hear(line string) bool {
	verb, rest, _ := strings.Cut(line, " ")
	switch verb {
	case "action", "event":
		fields := strings.Fields(rest)
		id, _ := strconv.Atoi(fields[1])
		sum, _ := strconv.ParseUint(fields[2], 10, 32)
		r.acks = append(r.acks, ack{fields[0], id, uint32(sum)})
	case "effect":
		r.effects[rest]++
	case "count":
		r.counts[rest]++
	default:
		text, _ := strconv.Unquote(rest)
		r.failf("%s: %s", verb, text)
	}
	return verb == "action"
}

// history is what a log says of one action.
type history struct {
	action, answer core.Event
	approved       bool
}

// verify holds the round's logs against what its hosts reported and did.
func (r *round) verify() {
	sums, byToken := map[string][]uint32{}, map[string]*history{}
	logs, _ := filepath.Glob(filepath.Join(r.dir, "events", "*", "events.jsonl"))
	for _, path := range logs {
		session := filepath.Base(filepath.Dir(path))
		sums[session] = r.readLog(session, path, byToken)
	}
	checked := map[ack]bool{}
	for _, a := range r.acks {
		if log := sums[a.session]; a.id >= len(log) || log[a.id] != a.sum {
			r.failf("event %d of %s was acknowledged, and is lost or changed", a.id, a.session)
		}
		checked[a] = true
	}
	r.counts["acknowledged events checked"] = len(checked)

	written, _ := os.ReadFile(filepath.Join(r.dir, "workspace", "effects"))
	for _, match := range echoed.FindAllStringSubmatch(string(written), -1) {
		r.effects[match[1]]++
	}
	r.counts["side effects checked"] = len(r.effects)
	for token, n := range r.effects {
		if n > 1 || byToken[token] == nil {
			r.failf("%s took effect %d times; its action: %+v", token, n, byToken[token])
		}
	}
	for token, h := range byToken {
		if problem := h.problem(token, r.effects[token] > 0); problem != "" {
			r.failf("%s:\n%s\n%s", problem, h.action.AppendJSON(nil), h.answer.AppendJSON(nil))
		}
	}
}

// readLog checks one log by itself, and returns the checksums of its lines.
func (r *round) readLog(session, path string, byToken map[string]*history) (sums []uint32) {
	data, err := os.ReadFile(path)
	must(err)
	open, unseen := map[int64]*history{}, map[int64]bool{}
	for line := range strings.Lines(string(data)) {
		e, err := core.ParseEvent(line)
		if err != nil || e.ID != int64(len(sums)) {
			r.failf("%s, line %d: %v: %s", session, len(sums)+1, err, line)
			break
		}
		sums = append(sums, crc32.ChecksumIEEE([]byte(strings.TrimSuffix(line, "\n"))))
		switch {
		case e.NeedsAnswer():
			r.counts["actions"]++
			open[e.ID] = &history{action: e}
			if token := tokenOf(e); byToken[token] != nil {
				r.failf("%s: %s is asked for twice", session, token)
			} else if token != "" {
				byToken[token] = open[e.ID]
			}
		case e.Action == "" && e.Cause.Valid:
			h := open[e.Cause.ID]
			if delete(open, e.Cause.ID); h == nil {
				r.failf("%s: event %d answers what is not open", session, e.ID)
			} else if h.answer = e; e.Err() == nil {
				r.counts["done: "+h.action.Action]++
			} else {
				r.counts["not done: "+string(core.IDOf(e.Err()))]++
			}
		case e.Action == core.KindChangeAgentState && e.About.Valid && open[e.About.ID] != nil:
			r.counts["approvals decided"]++
			open[e.About.ID].approved = e.Args.String("agent_state") == string(core.StateUserConfirmed)
		case e.Observation == "effect":
			r.effects[e.Content]++
		case strings.HasPrefix(e.Observation, "note_"):
			r.counts["events for plugins' subscribers"]++
			unseen[e.ID] = true
		case e.Observation == "seen":
			delete(unseen, e.About.ID)
		case e.Observation == core.KindAgentStateChanged && strings.Contains(line, string(llm.ErrBadRequest)):
			r.failf("%s: the model refused a prompt: %s", session, line)
		}
	}
	r.counts["events"] += len(sums)
	for id := range open {
		r.failf("%s: action %d is unanswered", session, id)
	}
	r.counts["events passed after a subscriber's failures"] += len(unseen)
	if r.passed -= len(unseen); r.passed < 0 && len(unseen) > 0 {
		r.failf("%s: a subscriber never got %v", session, unseen)
	}
	return sums
}

// echoed matches a token in a command or its output, unless a failed write cut it short.
var echoed = regexp.MustCompile(`(t\d+-\d+),`)

func tokenOf(action core.Event) string {
	if match := echoed.FindStringSubmatch(action.Args.String("command")); match != nil {
		return match[1]
	}
	return action.Args.String("token")
}

// problem says how an action's answer and its side effect disagree, if they do.
func (h *history) problem(token string, ran bool) string {
	kind, then, err := h.action.Action, h.action.Args.String("then"), h.answer.Err()
	switch id := core.IDOf(err); {
	case ran && (then == string(core.Deny) || then == string(core.Ask) && !h.approved):
		return "it got past its guard"
	case err == nil && kind == core.KindRun:
		var extras core.RunExtras
		if h.answer.Extras.Decode(&extras) == nil && extras.Metadata.ExitCode == 0 && !ran && strings.HasSuffix(h.action.Args.String("command"), "effects") {
			return "it succeeded without running"
		}
	case err == nil && (!ran || h.answer.Content != token):
		return "it succeeded without running, or has another action's answer"
	case err == nil:
	case id == core.ErrUnsupported || id == core.ErrInvalidArguments || id == core.ErrTooLarge:
		return "it is valid, and was refused"
	case id == core.ErrDenied && ran:
		return "it was denied, and ran"
	case kind == "native" && then == "" && id != core.ErrCancelled && id != core.ErrInterrupted:
		return "it failed for another's fault"
	}
	return ""
}
