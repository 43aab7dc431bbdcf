package trajectory_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

// sound requires what holds for every imported session.
func sound(t *testing.T, store stream.Store, id string) {
	t.Helper()
	if found := checkSession(t, store, id); found != "" {
		t.Errorf("the import has the faults %s", found)
	}
	roundTrip(t, store, id)
	goOn(t, store, id)
}

func TestImport(t *testing.T) {
	for _, log := range logs {
		t.Run(log.name, func(t *testing.T) {
			store := stream.NewMemoryStore()
			importPath(t, store, file(t, log.text), "s")
			all := events(t, store, "s")
			if got := outline(all); got != log.imported {
				t.Errorf("imported %q, want %q", got, log.imported)
			}
			for _, e := range all {
				if e.Args.String("confirmation_state") == "awaiting_confirmation" || e.Time.IsZero() {
					t.Errorf("imported %s", e.AppendJSON(nil))
				}
			}
			sound(t, store, "s")
		})
	}
}

func wantLines(t *testing.T, all []core.Event, want map[int][]string) {
	t.Helper()
	for id, parts := range want {
		for _, part := range parts {
			if line := string(all[id].AppendJSON(nil)); !strings.Contains(line, part) {
				t.Errorf("%s\nlacks %s", line, part)
			}
		}
	}
}

func TestImportKeepsAndRespells(t *testing.T) {
	store := stream.NewMemoryStore()
	importPath(t, store, file(t, "\uFEFF\r\n"+strings.ReplaceAll(list(
		`"id":4,"timestamp":"2024-05-29T10:42:13.877655","source":"user","action":"message","args":{"content":"hi","images_urls":[]},"custom":{"n":12345678901234567890}`,
		run(6, "lost"),
		`"id":8,"source":"agent","action":"run","args":{"command":"x","is_confirmed":"confirmed","keep_prompt":true,"timestamp":"2024-05-29T11:00:00"}`,
		`"id":9,"source":"agent","cause":8,"observation":"run","content":"","extras":{"command":"x","exit_code":127,"command_id":5}`,
		`"id":12,"source":"agent","action":"edit","args":{"path":"a","translated_ipython_code":"print(file_editor(**{'command': 'insert', 'new_str': \"it's None\\n\\xe9\", 'old_str': None, 'view_range': [1, 2]}))"}`,
		`"id":13,"cause":12,"observation":"edit","extras":{}`,
		`"id":14,"source":"agent","action":"condensation","args":{"forgotten_event_ids":[8,9,10]}`,
		`"id":15,"source":"agent","action":"condensation","args":{"forgotten_events_start_id":5,"forgotten_events_end_id":11}`,
	), "\n", "\r\n")), "s")
	wantLines(t, events(t, store, "s"), map[int][]string{
		0: {`"timestamp":"2024-05-29T10:42:13.877655Z"`, `"image_urls":[]`, `"custom":{"n":12345678901234567890}`, `"original_id":4`},
		3: {`T11:00:00`, `"args":{"command":"x","confirmation_state":"confirmed"}`, `"original_args":{"keep_prompt":true`},
		4: {`"source":"environment","cause":3`, `"metadata":{"exit_code":127,"pid":5}`, `"original_source":"agent"`},
		5: {`"command":"insert"`, `"new_str":"it's None\né"`, `"old_str":null`},
		7: {`"forgotten_event_ids":[3,4]`},
		8: {`"forgotten_events_start_id":1,"forgotten_events_end_id":4`},
	})
	sound(t, store, "s")
}

// v1Folder writes the V1 fixture as a conversation's folder.
func v1Folder(t *testing.T, state string) string {
	data, err := os.ReadFile("testdata/v1.jsonl")
	must(t, err)
	dir := t.TempDir()
	for i, line := range strings.Split(strings.TrimSpace(string(data)), "\n") {
		write(t, filepath.Join(dir, "events", fmt.Sprintf("event-%05d-x.json", i)), line)
	}
	write(t, filepath.Join(dir, "events", ".eventlog.lock"), "")
	write(t, filepath.Join(dir, "base_state.json"), state)
	return dir
}

func TestImportV1(t *testing.T) {
	for _, path := range []string{"testdata/v1.jsonl", v1Folder(t, `{"leaf_event_id":"end2"}`)} {
		if found := checkPath(t, path); found != "" {
			t.Errorf("found %s", found)
		}
		store := stream.NewMemoryStore()
		importPath(t, store, path, "s")
		all := events(t, store, "s")
		want := "system message abandoned run edit run<3 user_rejected<4 grep error<7 HookExecutionEvent condensation call_tool_mcp mcp<11 finish null~13 ConversationStateUpdateEvent"
		if got := outline(all); got != want {
			t.Fatalf("imported %s", got)
		}
		wantLines(t, all, map[int][]string{
			1:  {`"content":"Tidy up."`, `"sender":"cli"`, `"original_id":"ask"`},
			2:  {"echo abandoned"},
			5:  {`"content":"notes.txt"`, `"metadata":{"pid":7,"exit_code":2}`},
			9:  {`"source":"environment"`, `"exit_code":0`, `"original_source":"hook"`},
			10: {`"forgotten_event_ids":[7,8]`},
			11: {`"args":{"name":"fetch","arguments":{"url":"u"}}`},
			13: {`"final_thought":"Tidy."`},
		})
		sound(t, store, "s")
		prompt := fmt.Sprint(goOn(t, store, "s"))
		for text, want := range map[string]bool{"Look first.": true, "notes.txt": true, "Not there.": true, "A search failed.": true, "abandoned": false, "must be text": false} {
			if strings.Contains(prompt, text) != want {
				t.Errorf("%q in the prompt: %v", text, !want)
			}
		}
	}
	store := stream.NewMemoryStore()
	importPath(t, store, v1Folder(t, `{"leaf_event_id":"old"}`), "s")
	if got := outline(events(t, store, "s")); !strings.HasPrefix(got, "system message run abandoned abandoned") || !strings.HasSuffix(got, "interrupted<2") {
		t.Errorf("the other branch: %s", got)
	}
}

func TestV0Folder(t *testing.T) {
	dir := t.TempDir()
	for id, event := range map[int]string{0: says(0), 2: run(2, "a"), 10: ran(10, 2)} {
		write(t, filepath.Join(dir, "events", fmt.Sprint(id, ".json")), "{"+event+"}")
	}
	store := stream.NewMemoryStore()
	importPath(t, store, dir, "s")
	if got, found := outline(events(t, store, "s")), checkPath(t, dir); got != "message run run<1" || found != "gap@2 gap@10" {
		t.Errorf("imported %q, found %q", got, found)
	}
	empty := write(t, filepath.Join(dir, "events", "11.json"), "")
	if _, err := trajectory.Check(t.Context(), dir, func(trajectory.Finding) {}); err == nil || !strings.HasPrefix(err.Error(), empty) {
		t.Errorf("an empty event file: %v", err)
	}
}

var evaluation = lines(
	`"instance_id":"first","score":NaN,"history":`+list(says(0))+`,"error":null`,
	`"instance_id":"failed","history":null`,
	`"instance_id":7,"history":`+list(says(0), run(1, "a")),
)

func TestImportSeveral(t *testing.T) {
	store, path := stream.NewFileStore(t.TempDir(), nil), file(t, evaluation)
	if got := fmt.Sprint(importPath(t, store, path, "e")); got != "[{e-1 first 1 0 0 0} {e-2 7 3 0 1 0}]" {
		t.Errorf("made %s", got)
	}
	must(t, store.Delete(t.Context(), "e-1"))
	before := export(t, store, "e-2")
	_, err := trajectory.Import(t.Context(), trajectory.ImportConfig{Store: store, Path: path, Session: "e"})
	if sessions, _ := store.Sessions(t.Context()); !errors.Is(err, trajectory.ErrExists) || len(sessions) != 1 || export(t, store, "e-2") != before {
		t.Errorf("importing over a session: %v, leaving %v", err, sessions)
	}
}

// faulty is a store whose logs call a function before each append.
type faulty struct {
	stream.Store
	before func() error
}

type faultyLog struct {
	stream.Log
	before func() error
}

func (s faulty) Open(ctx context.Context, id string, replay func(core.Event)) (stream.Log, error) {
	log, err := s.Store.Open(ctx, id, replay)
	return faultyLog{log, s.before}, err
}

func (l faultyLog) Append(line []byte) error { return errors.Join(l.before(), l.Log.Append(line)) }

func TestFailureLeavesNoSession(t *testing.T) {
	path, full := file(t, evaluation), errors.New("the disk is full")
	for at := range 4 {
		for _, want := range []error{full, context.Canceled} {
			ctx, cancel := context.WithCancel(t.Context())
			n := 0
			store := faulty{stream.NewFileStore(t.TempDir(), nil), func() error {
				if n++; n == at+1 && errors.Is(want, full) {
					return full
				} else if n == at+1 {
					cancel()
				}
				return nil
			}}
			if _, err := trajectory.Import(ctx, trajectory.ImportConfig{Store: store, Path: path, Session: "s"}); !errors.Is(err, want) {
				t.Errorf("at append %d: %v, want %v", at, err, want)
			}
			cancel()
			noSessions(t, store)
		}
	}
}

func TestImportMasksAndBounds(t *testing.T) {
	const key = "key-0123456789abcdef"
	cfg := trajectory.ImportConfig{Store: stream.NewMemoryStore(), Session: "s", Secrets: new(stream.Secrets)}
	cfg.Secrets.Add(key)
	cfg.Path = file(t, list(run(0, "echo "+key)+`,"message":"`+key+`"`, `"id":1,"cause":0,"observation":"run","content":"`+key+`","extras":{"command":"`+key+`"}`))
	_, err := trajectory.Import(t.Context(), cfg)
	must(t, err)
	if text := export(t, cfg.Store, "s"); strings.Contains(text, key) || strings.Count(text, `"masked":true`) != 2 {
		t.Errorf("imported %s", text)
	}

	cfg.Store, cfg.Secrets = stream.NewMemoryStore(), nil
	cfg.Path = file(t, list(says(0), `"id":1,"observation":"think","content":"`+strings.Repeat("x", core.MaxEventSize)+`"`))
	if _, err = trajectory.Import(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), ":2: the event is over the limit of 16 MiB") {
		t.Errorf("a huge event: %v", err)
	}
	noSessions(t, cfg.Store)
}

// samples returns the published logs that can be imported.
func samples(t *testing.T, dir string) (paths []string) {
	for _, pattern := range []string{"v0/trajectories/*", "v0/sessions/*", "v0/eval/*pairs*", "v0/eval/*finished*", "v1/conversations/*", "v1/events-only/*", "v1/*.jsonl"} {
		found, _ := filepath.Glob(filepath.Join(dir, pattern))
		if paths = append(paths, found...); len(found) == 0 {
			t.Fatalf("no sample matches %s", pattern)
		}
	}
	return paths
}

func TestPublishedSamples(t *testing.T) {
	dir := testenv.Data(t)
	for _, path := range samples(t, dir) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			// One sample is an excerpt, which lacks an action.
			if found, want := checkPath(t, path), map[string]string{"goal_events.jsonl": "unknown_cause@6"}[filepath.Base(path)]; found != want {
				t.Errorf("found %q, want %q", found, want)
			}
			store := stream.NewMemoryStore()
			for _, made := range importPath(t, store, path, "s") {
				for _, e := range events(t, store, made.Session) {
					if e.More.Get("original_id") == "" || e.Time.After(time.Date(2026, 9, 1, 0, 0, 0, 0, time.UTC)) {
						t.Errorf("lost its id or time: %.200s", e.AppendJSON(nil))
					}
				}
				sound(t, store, made.Session)
			}
		})
	}
	if _, err := trajectory.Check(t.Context(), filepath.Join(dir, "v0/eval/2024_resolver_flat.jsonl"), nil); err == nil || !strings.Contains(err.Error(), "flat 2024 shape") {
		t.Errorf("the flat shape: %v", err)
	}
}

// FuzzImport requires that any input is refused whole, or becomes sessions
// that are sound and survive a round trip.
func FuzzImport(f *testing.F) {
	v1, _ := os.ReadFile("testdata/v1.jsonl")
	f.Add(string(v1))
	f.Add(evaluation)
	f.Add(list(`"id":1,"action":"edit","args":{"translated_ipython_code":"print(file_editor(**{'a': 'b\\'', 'c': None}))"}`))
	f.Add(list(`"id":0,"action":"call_tool_mcp","args":{"arguments":{"a":1}},"ohfw":{"kind":"k","moved":{"b":2},"added":["a"],"more":{"c":3},"call":true}`))
	for _, log := range logs {
		f.Add(log.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		path, store := file(t, text), stream.NewMemoryStore()
		_, _ = trajectory.Check(t.Context(), path, func(trajectory.Finding) {})
		made, err := trajectory.Import(t.Context(), trajectory.ImportConfig{Store: store, Path: path, Session: "s"})
		if err != nil {
			noSessions(t, store)
		}
		for _, m := range made {
			for found := range strings.FieldsSeq(checkSession(t, store, m.Session)) {
				if !strings.HasPrefix(found, "loop@") {
					t.Fatalf("the import has the fault %s: %s", found, outline(events(t, store, m.Session)))
				}
			}
			roundTrip(t, store, m.Session)
		}
	})
}

func TestOtherSpellingsGiveTheSameSession(t *testing.T) {
	v1, err := os.ReadFile("testdata/v1.jsonl")
	must(t, err)
	v0 := lines(`"instance_id":"one","history":` + list(says(0)+dated))
	native := lines(run(0, "a") + `,"timestamp":"2025-03-04T10:00:00Z"`)
	imported := func(text string) string {
		store := stream.NewMemoryStore()
		return fmt.Sprint(importPath(t, store, file(t, text), "s"), export(t, store, "s"))
	}
	for _, c := range []struct{ text, old, other string }{
		{v0, v0, lines(`"history":` + list(says(0)+dated) + `,"instance_id":"one"`)},
		{native, `"agent"`, `"Agent"`},
		{string(v1), `"source":"agent"`, `"source":"AGENT "`},
		{string(v1), `"summary_offset":2`, `"summary_offset":2.0`},
		{string(v1), `"data":{"url":`, "\"data\":{\n  \"url\": "},
	} {
		variant := strings.ReplaceAll(c.text, c.old, c.other)
		if got, want := imported(variant), imported(c.text); got != want || variant == c.text {
			t.Errorf("with %s, got\n%s\nwant\n%s", c.other, got, want)
		}
	}
	if _, err := trajectory.Check(t.Context(), file(t, strings.ReplaceAll(string(v1), `"agent"`, `"agent."`)), nil); err == nil || !strings.Contains(err.Error(), `:1: the source is "agent."`) {
		t.Errorf("an unknown source: %v", err)
	}
}
