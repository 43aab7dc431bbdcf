package trajectory_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/llm/provider"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func file(t testing.TB, text string) string {
	return write(t, filepath.Join(t.TempDir(), "log.json"), text)
}

// list and lines write events, which lack their braces, as a trajectory and as JSON Lines.
func list(events ...string) string { return "[{" + strings.Join(events, "},\n{") + "}]" }

func lines(events ...string) string { return "{" + strings.Join(events, "}\n{") + "}\n" }

func run(id int, command string) string {
	return fmt.Sprintf(`"id":%d,"source":"agent","action":"run","args":{"command":%q}`, id, command)
}

func ran(id, cause int) string {
	return fmt.Sprintf(`"id":%d,"source":"agent","cause":%d,"observation":"run","content":"ok","extras":{}`, id, cause)
}

func says(id int) string {
	return fmt.Sprintf(`"id":%d,"source":"user","action":"message","args":{"content":"go on"}`, id)
}

func events(t testing.TB, store stream.Store, session string) (all []core.Event) {
	t.Helper()
	for e, err := range store.Read(t.Context(), session, 0) {
		must(t, err)
		all = append(all, e)
	}
	return all
}

// outline writes each event as its kind, with <cause and ~about.
func outline(all []core.Event) string {
	var words []string
	for _, e := range all {
		word := e.Kind()
		if e.Observation == core.KindError && e.Extras.String("error_id") != "" {
			word = e.Extras.String("error_id")
		}
		if e.Cause.Valid {
			word += fmt.Sprint("<", e.Cause.ID)
		}
		if e.About.Valid {
			word += fmt.Sprint("~", e.About.ID)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func findings(t testing.TB, check func(func(trajectory.Finding)) (trajectory.Checked, error)) string {
	t.Helper()
	var found []string
	faults := 0
	checked, err := check(func(f trajectory.Finding) {
		if f.Problem == "" || f.Reason == "" || f.Remedy == "" {
			t.Errorf("incomplete finding: %+v", f)
		}
		if found = append(found, fmt.Sprint(f.Rule, "@", f.Event)); f.Fault {
			faults++
		} else {
			found[len(found)-1] = "(" + found[len(found)-1] + ")"
		}
	})
	must(t, err)
	if checked.Faults != faults {
		t.Errorf("counted %d faults, reported %d", checked.Faults, faults)
	}
	return strings.Join(found, " ")
}

func checkPath(t testing.TB, path string) string {
	t.Helper()
	return findings(t, func(report func(trajectory.Finding)) (trajectory.Checked, error) {
		return trajectory.Check(t.Context(), path, report)
	})
}

func checkSession(t testing.TB, store stream.Store, session string) string {
	t.Helper()
	return findings(t, func(report func(trajectory.Finding)) (trajectory.Checked, error) {
		return trajectory.CheckSession(t.Context(), store, session, report)
	})
}

func importPath(t testing.TB, store stream.Store, path, session string) []trajectory.Imported {
	t.Helper()
	made, err := trajectory.Import(t.Context(), trajectory.ImportConfig{Store: store, Path: path, Session: session})
	must(t, err)
	return made
}

func export(t testing.TB, store stream.Store, session string) string {
	t.Helper()
	var out bytes.Buffer
	must(t, trajectory.Export(t.Context(), &out, store.Read(t.Context(), session, 0)))
	return out.String()
}

// roundTrip requires that export and import give back the same events.
func roundTrip(t testing.TB, store stream.Store, session string) {
	t.Helper()
	other := stream.NewMemoryStore()
	importPath(t, other, file(t, export(t, store, session)), "back")
	want, got := events(t, store, session), events(t, other, "back")
	if len(got) != len(want) {
		t.Fatalf("the round trip made\n%s\nof\n%s", outline(got), outline(want))
	}
	decode := func(e core.Event) (v any) {
		in := json.NewDecoder(bytes.NewReader(e.AppendJSON(nil)))
		in.UseNumber()
		must(t, in.Decode(&v))
		return v
	}
	for i := range want {
		if !reflect.DeepEqual(decode(got[i]), decode(want[i])) {
			t.Fatalf("the round trip made\n%s\nof\n%s", got[i].AppendJSON(nil), want[i].AppendJSON(nil))
		}
	}
}

func openSession(t testing.TB, cfg ohfw.Config, id, workspace string) *ohfw.Session {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	host, err := ohfw.Open(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { _ = host.Close(context.Background()) })
	session, err := host.Session(t.Context(), ohfw.SessionConfig{ID: id, Workspace: workspace})
	must(t, err)
	return session
}

// goOn continues a session once with each protocol, on a server that refuses bad
// prompts. Nothing old may run or wait. It returns the last prompt.
func goOn(t *testing.T, store stream.Store, id string) (prompt []llm.Message) {
	t.Helper()
	for _, name := range []string{"openai/scripted", "anthropic/scripted"} {
		server := llmtest.NewServer(llmtest.Say("Noted, by " + name))
		defer server.Close()
		model, err := provider.Open(server.Config(name))
		must(t, err)
		spy := llm.Func(func(ctx context.Context, req *llm.Request) (*llm.Reply, error) {
			prompt = append(prompt[:0], req.Messages...)
			return model.Generate(ctx, req)
		})
		session := openSession(t, ohfw.Config{Store: store, Model: spy, Builtins: []string{"think", "shell", "files"}}, id, t.TempDir())
		if held := session.Held(); len(held) > 0 || session.Status().State == core.StateAwaitingConfirmation {
			t.Fatalf("%s waits for approval: %v", id, held)
		}
		_, err = session.DropSafeguards() // This host has none of the recording's guards.
		must(t, err)
		status, err := session.Run(t.Context(), "What happened, says "+name+"?")
		must(t, err)
		must(t, session.Close(t.Context()))
		if status.Result != "Noted, by "+name {
			t.Fatalf("%s, continued with %s: %+v", id, name, status)
		}
		for _, e := range events(t, store, id)[session.Stream().Resumed():] {
			if e.NeedsAnswer() || e.Action == "" && e.Cause.Valid {
				t.Fatalf("%s: something ran: %s", id, e.AppendJSON(nil))
			}
		}
	}
	return prompt
}
