package trajectory_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

const (
	held      = `"source":"agent","action":"run","args":{"command":"rm x","confirmation_state":"awaiting_confirmation"},"tool_call_metadata":{"function_name":"execute_bash","tool_call_id":"c1"}`
	confirmed = `"source":"agent","action":"run","args":{"command":"rm x","confirmation_state":"confirmed"},"tool_call_metadata":{"function_name":"execute_bash","tool_call_id":"c1"}`
	recall    = `"source":"user","action":"recall","args":{"recall_type":"knowledge"}`
	causeless = `"source":"agent","observation":"run","content":"ok","extras":{}`
)

// logs are small logs, with what a check finds and what an import makes.
var logs = []struct{ name, text, found, imported string }{
	{"healthy", list(says(0), run(1, "a"), ran(2, 1)), "", "message run run<1"},
	{"gaps in an export", list(says(0), run(3, "a"), ran(7, 3)), "", "message run run<1"},
	{"gaps in a log", lines(says(0), run(3, "a"), ran(5, 3)), "gap@3 gap@5", "message run run<1"},
	{"no cause", list(says(0), run(1, "a"), `"id":2,`+causeless), "", "message run run<1"},
	{"no cause, then the answer", list(says(0), run(1, "a"), `"id":2,`+causeless, ran(3, 1)), "", "message run run run<1"},
	{"an error for a bad call", list(says(0), `"id":1,"observation":"error","content":"bad","extras":{}`), "", "message error"},
	{"null acknowledges", list(says(0), `"id":1,"cause":0,"observation":"null"`), "", "message null~0"},
	{"a recall that found nothing", list(says(0), `"id":1,`+recall, run(4, "a"), ran(5, 4)), "", "message recall null<1 run run<3"},
	{"a recall that hangs", list(says(0), `"id":1,`+recall), "unanswered@1", "message recall interrupted<1"},
	{"open at the end", list(says(0), run(1, "a")), "unanswered@1", "message run interrupted<1"},
	{"a lost answer", list(says(0), run(1, "a"), run(2, "b"), ran(3, 2)), "unanswered@1", "message run interrupted<1 run run<3"},
	{"a late answer", list(says(0), run(1, "a"), run(2, "b"), ran(3, 2), ran(4, 1)), "", "message run run run<2 run<1"},
	{"an unknown kind", list(says(0), `"id":1,"source":"agent","action":"teleport","args":{}`), "unanswered@1", "message teleport interrupted<1"},
	{"a second answer", list(says(0), run(1, "a"), ran(2, 1), ran(3, 1)), "second_answer@3", "message run run<1 run~1"},
	{"a repeated id", list(says(0), run(1, "a"), ran(2, 1), run(1, "b"), ran(3, 1)), "repeated_id@1", "message run run<1 run run<3"},
	{"ids go backwards", list(says(0), run(5, "a"), ran(3, 5)), "id_order@3", "message run run<1"},
	{"a cause that is not there", list(says(0), ran(2, 1)), "unknown_cause@2", "message run"},
	{"a cause in the future", list(says(0), ran(1, 2), run(2, "a"), ran(3, 2)), "unknown_cause@1", "message run run run<2"},
	{"an answer to a notice", list(says(0), ran(1, 0)), "wrong_kind@1", "message run~0"},
	{"the wrong kind", list(says(0), run(1, "a"), `"id":2,"cause":1,"observation":"read","extras":{}`), "wrong_kind@2", "message run read~1 interrupted<1"},
	{"approved and recorded again", list(says(0), `"id":1,`+held, `"id":2,"cause":1,"observation":"null"`, `"id":3,`+confirmed, ran(4, 3)), "", "message null null~1 run run<3"},
	{
		"never approved",
		list(says(0), `"id":1,`+held, `"id":2,"observation":"agent_state_changed","extras":{"agent_state":"awaiting_user_confirmation"}`),
		"(awaiting_approval@1)", "message run agent_state_changed interrupted<1 agent_state_changed",
	},
	{
		"a forged question",
		list(says(0), run(1, "rm x"), `"id":2,"about":1,"observation":"guard_verdict","extras":{"verdict":"ask","args":{"command":"rm x"}}`,
			run(3, "b"), `"id":4,"about":1,"observation":"guard_verdict","extras":{"verdict":"ask"}`, ran(5, 3)),
		"(awaiting_approval@1)", "message run guard_verdict~1 interrupted<1 run guard_verdict run<4",
	},
	{
		"a sub-agent",
		list(says(0), `"id":1,"source":"agent","action":"delegate","args":{"agent":"A","inputs":{}}`, says(2), run(3, "a"), ran(4, 3),
			`"id":5,"source":"agent","action":"finish","args":{}`, `"id":6,"source":"agent","observation":"delegate","content":"done","extras":{"outputs":{}}`),
		"", "message delegate message run run<3 finish delegate<1",
	},
	{"pairs", `{"history":[[{` + says(0) + `},{"observation":"null","content":"","extras":{}}],[{` + run(3, "a") + `},{` + causeless + `}]]}`, "", "message run run<1"},
	{"retyped", list(`"id":0,"timestamp":"2025-02-01 00:14:10.5","source":" User","action":"MESSAGE","args":{"content":"hi"}`), "", "message"},
	{"the HTTP export", `{"trajectory": ` + list(says(0)) + `}`, "", "message"},
}

func TestCheck(t *testing.T) {
	for _, log := range logs {
		if got := checkPath(t, file(t, log.text)); got != log.found {
			t.Errorf("%s: found %q, want %q", log.name, got, log.found)
		}
	}
}

func TestCheckFindsLoops(t *testing.T) {
	var same, varied []string
	for i := range 4 {
		same, varied = append(same, run(2*i, "ls"), ran(2*i+1, 2*i)), append(varied, run(2*i, fmt.Sprint("ls ", i)), ran(2*i+1, 2*i))
	}
	if same, varied := checkPath(t, file(t, list(same...))), checkPath(t, file(t, list(varied...))); same != "loop@7" || varied != "" {
		t.Errorf("found %q in a loop, and %q in progress", same, varied)
	}
}

func TestOpenActionsOfOurOwn(t *testing.T) {
	for name, store := range map[string]stream.Store{"file": stream.NewFileStore(t.TempDir(), nil), "memory": stream.NewMemoryStore()} {
		add := func(events ...core.Event) *stream.Stream {
			s, err := stream.Open(t.Context(), stream.Config{Store: store, Session: "s"})
			must(t, err)
			for _, e := range events {
				_, err := s.Append(e)
				must(t, err)
			}
			return s
		}
		want := func(want string) {
			t.Helper()
			if got := checkSession(t, store, "s"); got != want {
				t.Errorf("%s: found %q, want %q", name, got, want)
			}
		}
		action := core.NewAction(core.SourceAgent, core.KindRun, nil)
		s := add(action, action)
		want("(in_progress@0) (in_progress@1)")
		must(t, s.Close(t.Context()))
		want("unanswered@0 unanswered@1")

		question := core.NewObservation(core.KindGuardVerdict, "", core.Verdict{Decision: core.Ask})
		approval := core.NewAction(core.SourceUser, core.KindChangeAgentState, core.StateArgs{State: core.StateUserConfirmed})
		question.About, approval.About = core.RefTo(0), core.RefTo(0)
		must(t, add(question).Close(t.Context()))
		want("(awaiting_approval@0) (awaiting_approval@1)")
		must(t, add(approval).Close(t.Context()))
		want("unanswered@0 unanswered@1")
	}
}

func TestCheckGoesOnWhereTheStoreStops(t *testing.T) {
	store := stream.NewFileStore(t.TempDir(), nil)
	text := lines(says(0), ran(2, 1), run(3, "a"), ran(4, 3), ran(4, 3)) + `{"id":5,"sou`
	write(t, store.Path("s"), text)
	version := write(t, filepath.Join(store.Dir(), "s", "session.json"), `{"version":1}`)
	if got, want := checkSession(t, store, "s"), "gap@2 unknown_cause@2 repeated_id@4 second_answer@4 (torn_line@5)"; got != want {
		t.Errorf("found %q, want %q", got, want)
	}
	if after, _ := os.ReadFile(store.Path("s")); string(after) != text {
		t.Error("the check changed the log")
	}
	write(t, version, `{"version":99}`)
	if _, err := trajectory.CheckSession(t.Context(), store, "s", nil); err == nil || !strings.Contains(err.Error(), "version 99") {
		t.Errorf("a newer format: %v", err)
	}
}

func TestBadInput(t *testing.T) {
	good := lines(says(0))
	for text, want := range map[string]string{
		"":                         ": it holds no events",
		"[]":                       ": it holds no events",
		"a,b\n1,2\n":               ":1: found 'a' where an event should start",
		"\n\n{\"name\":\"x\"}":     ":3: this object is not an event",
		`{"kind":"Pod","spec":{}}`: ":1: this object is not an event",
		"[1,2]":                    ":1: found '1'",
		strings.Repeat("[", 1e4):   ":1: found lists in lists",
		"[" + good:                 ":2: the file is truncated: the list that starts on line 1",
		"[" + good + good + "]":    ":2: the JSON is damaged",
		"[" + good + ",{\n\"id\":": ":3: the file is truncated: the object that starts on line 2",
		good + `{"id":1,"act`:      ":2: the file is truncated",
		good + "{\"act\n" + good:   ":2: the JSON is damaged: the line ends inside a string",

		good + "{\"id\":1,\n" + good:                               ":3: the JSON is damaged",
		good + "{\"action\":\"run\",\n\n\"args\":{,}}":             ":4: the JSON is damaged",
		`{"source":"robot","action":"run","args":{}}`:              `:1: the source is "robot"`,
		good + `{"action":"run","args":[]}`:                        `:2: "args" must be an object`,
		good + "{\"action\":\"r\xffn\",\"args\":{}}":               ":2: the text is not UTF-8",
		`{"history":[` + good + `]}{"history":[` + good:            ":3: the file is truncated",
		`{"history":[{"action":"run","command":"ls"}]}`:            ":1: this is the flat 2024 shape",
		`{"kind":"PauseEvent","id":"a","timestamp":"yesterday"}`:   `:1: "timestamp" must be a time`,
		`{"action":"run","args":{},"ohfw":{"added":"not a list"}}`: `:1: the field "ohfw"`,
	} {
		path, store := file(t, text), stream.NewMemoryStore()
		_, checkErr := trajectory.Check(t.Context(), path, func(trajectory.Finding) {})
		_, importErr := trajectory.Import(t.Context(), trajectory.ImportConfig{Store: store, Path: path, Session: "s"})
		for _, err := range []error{checkErr, importErr} {
			if _, ok := errors.AsType[*textfile.Error](err); !ok || !strings.HasPrefix(err.Error(), path+want) {
				t.Errorf("%.60q: %v; want %s", text, err, want)
			}
		}
		noSessions(t, store)
	}
}

func noSessions(t *testing.T, store stream.Store) {
	t.Helper()
	if sessions, err := store.Sessions(context.Background()); err != nil || len(sessions) > 0 {
		t.Errorf("left behind: %v, %v", sessions, err)
	}
}

// longHistory writes an evaluation record of n steps on one line, and then an open action.
func longHistory(t testing.TB, n int) string {
	var text strings.Builder
	text.WriteString(`{"history":[`)
	for i := range n {
		fmt.Fprintf(&text, "{%s},{%s},", run(2*i, fmt.Sprintf("%0500d", i)), ran(2*i+1, 2*i))
	}
	return file(t, text.String()+"{"+ran(2*n, 0)+"}]}")
}

func TestCheckKeepsNoEvents(t *testing.T) {
	path := longHistory(t, 10_000) // 6 MB
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before, during := heap(), int64(0)
	checked, err := trajectory.Check(t.Context(), path, func(trajectory.Finding) { during = heap() })
	if must(t, err); checked.Faults != 1 || during-before > 1<<20 {
		t.Errorf("%+v, with %d bytes held at the last event", checked, during-before)
	}
}

func BenchmarkCheck(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			path := longHistory(b, n/2)
			for b.Loop() {
				checkPath(b, path)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/event")
		})
	}
}
