package ohfw_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// hosts opens one host after another on a store, as runs with different settings do.
type hosts struct {
	t     *testing.T
	store stream.Store
	model *llmtest.Model
	last  *ohfw.Host
}

func newHosts(t *testing.T) *hosts {
	done := llmtest.Say("Done.")
	done.Repeat = true
	return &hosts{t: t, store: stream.NewMemoryStore(), model: llmtest.New(done)}
}

func (h *hosts) resume(id string, adjust ...func(*ohfw.Config)) *ohfw.Session {
	h.t.Helper()
	if h.last != nil {
		must(h.t, h.last.Close(h.t.Context()))
	}
	cfg := ohfw.Config{Store: h.store, Settings: new(config.Default()), Model: h.model, Builtins: []string{"think"}}
	for _, change := range adjust {
		change(&cfg)
	}
	h.last = open(h.t, cfg)
	return start(h.t, h.last, id)
}

func confirming(cfg *ohfw.Config) { cfg.Settings.Security.ConfirmationMode = true }

func offline(cfg *ohfw.Config) { cfg.Settings.Sandbox.Network = false }

func unconfined(cfg *ohfw.Config) { cfg.Settings.Sandbox.Enabled = false }

func guardedBy(name string) func(*ohfw.Config) {
	allow := func(context.Context, *sdk.Call) (sdk.Verdict, error) { return sdk.Verdict{Decision: core.Allow}, nil }
	return func(cfg *ohfw.Config) {
		cfg.Plugins = append(cfg.Plugins, sdk.Plugin{Name: name, Guards: []sdk.Guard{{Name: name, Func: allow}}})
	}
}

func work(t *testing.T, session *ohfw.Session) {
	t.Helper()
	_, err := session.Run(t.Context(), "Go.")
	must(t, err)
}

func wantMissing(t *testing.T, session *ohfw.Session, names string) {
	t.Helper()
	if _, err := session.Send("Go."); !errors.Is(err, ohfw.ErrUnguarded) || !strings.Contains(err.Error(), ": "+names+".") {
		t.Fatalf("got %v, want %s to be missing", err, names)
	}
}

func TestSafeguardsStayUntilTheUserDropsThem(t *testing.T) {
	asIs := func(*ohfw.Config) {}
	for name, change := range map[string]struct{ with, without func(*ohfw.Config) }{
		"confirmation_mode":         {confirming, guardedBy("confirmation_mode")}, // A guard cannot pass for it.
		"[sandbox] network = false": {offline, asIs},
		"the sandbox":               {asIs, unconfined},
		"the guard policy":          {guardedBy("policy"), asIs},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHosts(t)
			work(t, h.resume("s", change.with, guardedBy("kept")))

			session := h.resume("s", change.without, guardedBy("kept"))
			events := session.Stream().Len()
			_, sendErr := session.Send("Go on.")
			_, doErr := session.Do(t.Context(), core.KindThink, nil)
			for _, err := range []error{sendErr, doErr, session.Resume(), session.Decide(0, true, "")} {
				if !errors.Is(err, ohfw.ErrUnguarded) || !strings.Contains(err.Error(), name) || session.Stream().Len() != events {
					t.Fatalf("got %v", err)
				}
			}
			must(t, session.Stop())
			if dropped, err := session.DropSafeguards(); err != nil || !slices.Contains(dropped, name) {
				t.Fatal(dropped, err)
			}
			work(t, session)
			work(t, h.resume("s", change.without, guardedBy("kept")))
			if err := h.resume("s", change.without).CheckSafeguards(); err == nil || !strings.Contains(err.Error(), ": the guard kept.") {
				t.Errorf("the safeguard that was not dropped: %v", err)
			}
			if prompts := fmt.Sprintf("%+v", h.model.Requests()[2].Messages); strings.Contains(prompts, "guard") || strings.Contains(prompts, name) {
				t.Errorf("the model saw %s", prompts)
			}
		})
	}
}

func TestAStricterHostTakesASessionAndTightensIt(t *testing.T) {
	h := newHosts(t)
	work(t, h.resume("s"))
	must(t, h.resume("s", offline).Resume())
	wantMissing(t, h.resume("s"), "[sandbox] network = false")
}

func TestSafeguardsThatWereKeptBesideTheLogHold(t *testing.T) {
	h := newHosts(t)
	work(t, h.resume("s", unconfined)) // That logs no safeguard.
	must(t, h.store.Bucket("s", stream.SessionBucket).Put(t.Context(), "safeguards", []byte("confirmation_mode\npolicy\nthe sandbox")))
	wantMissing(t, h.resume("s"), "confirmation_mode, the guard policy")
	session := h.resume("s", guardedBy("policy"))
	_, err := session.DropSafeguards()
	must(t, err)
	work(t, h.resume("s", guardedBy("policy")))
	wantMissing(t, h.resume("s"), "the guard policy")
}

func TestAPluginCanNeitherDropASafeguardNorActWithoutIt(t *testing.T) {
	h := newHosts(t)
	work(t, h.resume("s", confirming))
	errs := make(chan error, 1)
	session := h.resume("s", func(cfg *ohfw.Config) {
		cfg.Plugins = plugin("act", func(context.Context) string { t.Error("it ran"); return "" })
		cfg.Plugins[0].Subscribers = []sdk.Subscriber{{Kinds: []string{core.KindChangeAgentState}, Func: func(_ context.Context, call *sdk.Call, _ core.Event) error {
			drop := core.NewObservation(core.KindSafeguardsChanged, "", core.SafeguardsExtras{Dropped: []string{"confirmation_mode"}})
			drop.Source = core.SourceUser
			_, refusal := call.Publish(drop)
			_, err := call.Publish(core.NewAction(core.SourceUser, "act", nil))
			errs <- refusal
			return err
		}}}
	})
	from := session.Stream().Len()
	must(t, session.Pause())
	if err := <-errs; !errors.Is(err, core.ErrDenied) {
		t.Errorf("dropping: %v", err)
	}
	for e, err := range session.Events(t.Context(), from) {
		must(t, err)
		if e.Action == "" && e.Cause.Valid {
			if !errors.Is(e.Err(), core.ErrDenied) || !strings.Contains(e.Content, "confirmation_mode") {
				t.Errorf("acting: %+v", e)
			}
			break
		}
	}
}

func TestAForkHasTheSafeguardsOfItsPoint(t *testing.T) {
	h := newHosts(t)
	session := h.resume("s", confirming)
	work(t, session)
	guarded := session.Stream().Len() - 1
	session = h.resume("s")
	_, err := session.DropSafeguards()
	must(t, err)
	work(t, session)
	unguarded := session.Stream().Len() - 1
	work(t, h.resume("s", offline))

	must(t, trajectory.Fork(t.Context(), h.store, "s", "guarded", guarded))
	wantMissing(t, h.resume("guarded"), "confirmation_mode")
	must(t, trajectory.Fork(t.Context(), h.store, "s", "unguarded", unguarded))
	work(t, h.resume("unguarded"))
}

func TestAForkOfAnOlderSessionHasTheGuardsThatSpokeInItsTask(t *testing.T) {
	h := newHosts(t)
	path := filepath.Join(t.TempDir(), "log.jsonl")
	must(t, os.WriteFile(path, []byte(`{"id":0,"source":"user","action":"message","args":{"content":"Guarded."}}
{"id":1,"source":"agent","action":"run","args":{"command":"ls"}}
{"id":2,"source":"environment","about":1,"observation":"guard_verdict","extras":{"guard":"confirmation_mode, policy, sandbox","verdict":"ask"}}
{"id":3,"source":"environment","cause":1,"observation":"user_rejected"}
{"id":4,"source":"user","action":"message","args":{"content":"Unguarded."}}
`), 0o600))
	_, err := trajectory.Import(t.Context(), trajectory.ImportConfig{Store: h.store, Path: path, Session: "s"})
	must(t, err)
	must(t, h.store.Bucket("s", stream.SessionBucket).Put(t.Context(), "safeguards", []byte("the sandbox")))
	must(t, trajectory.Fork(t.Context(), h.store, "s", "guarded", 0))
	wantMissing(t, h.resume("guarded"), "confirmation_mode, the guard policy")
	must(t, trajectory.Fork(t.Context(), h.store, "s", "unguarded", 4))
	work(t, h.resume("unguarded"))
}

func TestAnImportBringsSafeguardsAndDropsNone(t *testing.T) {
	h := newHosts(t)
	work(t, h.resume("s", confirming, guardedBy("policy")))
	_, err := h.resume("s", guardedBy("policy")).DropSafeguards()
	must(t, err)
	from := "s"
	for _, to := range []string{"copy", "copy-of-copy"} {
		var export bytes.Buffer
		must(t, trajectory.Export(t.Context(), &export, h.store.Read(t.Context(), from, 0)))
		path := filepath.Join(t.TempDir(), "export.json")
		must(t, os.WriteFile(path, export.Bytes(), 0o600))
		_, err = trajectory.Import(t.Context(), trajectory.ImportConfig{Store: h.store, Path: path, Session: to})
		must(t, err)
		wantMissing(t, h.resume(to), "confirmation_mode, the guard policy")
		from = to
	}
	session := h.resume(from)
	_, err = session.DropSafeguards()
	must(t, err)
	work(t, session)
}
