package plugins_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/stream"
)

func TestPluginsCannotFeedOnThemselves(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		s := start(t, rt, mayPublish)
		s.note("breed")
		s.seen()
		if n := len(s.events("note")); n < 10 || n > 500 {
			t.Errorf("%d notes", n)
		}
		s.note("later")
		if got := s.seen(); !slices.Equal(got, []string{"later"}) {
			t.Errorf("after the loop, it saw %q", got)
		}
		s.probe("again")
		eventually(t, "the chain to end", func() bool { return len(s.events("error")) > 0 })
		wantError(t, s.events("error")[0].Err(), core.ErrDenied, "keep publishing")
	})
}

// breeder publishes so many copies of an event for each note. From the
// id lagAt on, it lags: it says so, and waits for its call to end.
type breeder struct {
	event   core.Event
	copies  int
	lagAt   int64
	lagging chan struct{}
}

func (b breeder) receive(ctx context.Context, call *sdk.Call, e sdk.Event) error {
	if b.lagging != nil && e.ID >= b.lagAt {
		close(b.lagging)
		<-ctx.Done()
		return ctx.Err()
	}
	for range b.copies {
		if _, err := call.Publish(b.event); err != nil {
			break
		}
	}
	return nil
}

// open starts a host that has the breeder, and opens the store's session.
func (b breeder) open(t *testing.T, store stream.Store) *session {
	answer := func(context.Context, *sdk.Call) (sdk.Result, error) { return sdk.Text("done"), nil }
	h := newHost(t, func(c *plugins.Config) {
		c.Store = store
		c.Linked = []sdk.Plugin{{
			Name:        "probe",
			Handlers:    []sdk.Handler{{Spec: core.Spec{Kind: "echo", Observation: "note"}, Func: answer}},
			Subscribers: []sdk.Subscriber{{Name: "breeder", Kinds: []string{"note"}, Func: b.receive}},
		}}
	})
	check(t, h.LoadDir(t.Context(), probeDir(t, plugins.Native, mayPublish)))
	return h.open("one", "")
}

// published waits until plugins are at rest, and measures what they have published.
func (s *session) published() (events, bytes int) {
	s.t.Helper()
	for seen := core.NoID; seen != s.log.Len(); {
		seen = s.log.Len()
		check(s.t, s.dispatcher.Wait(s.t.Context()))
		check(s.t, s.CatchUp(s.t.Context(), s.log.Session()))
		if seen > 5000 {
			s.t.Fatalf("%d events, and growing", seen)
		}
	}
	for e, err := range s.log.Read(s.t.Context(), 0) {
		check(s.t, err)
		if e.Plugin != "" {
			events++
			bytes += len(e.Content)
		}
	}
	return events, bytes
}

// abandon closes the log without waiting for its subscribers.
func (s *session) abandon() {
	ctx, cancel := context.WithCancel(s.t.Context())
	cancel()
	s.dispatcher.Close()
	_ = s.log.Close(ctx)
}

func TestTheBoundOnPublishingOutlastsARestart(t *testing.T) {
	t.Parallel()
	const bound = 16 + 16*16 + 256 // the first reaction, what it earns, and a session's first credit
	for name, event := range map[string]core.Event{
		"observations":       core.NewObservation("note", "more", nil),
		"answers to actions": core.NewAction(core.SourceAgent, "echo", nil),
	} {
		for _, crash := range []bool{false, true} {
			store := stream.NewFileStore(t.TempDir(), nil)
			b := breeder{event: event, copies: 16}
			for run := range int64(3) {
				lagging := b
				lagging.lagAt = 3*run + 3
				lagging.lagging = make(chan struct{})
				s := lagging.open(t, store)
				if run == 0 {
					s.note("first")
				}
				<-lagging.lagging
				check(t, s.dispatcher.Wait(t.Context()))
				s.abandon()
				if !crash {
					s.end()
				}
			}
			events, _ := b.open(t, store).published()
			if events > bound || events <= 16 || !crash && events != bound {
				t.Errorf("%s, crash %v: %d events, with a bound of %d", name, crash, events, bound)
			}
		}
	}
}

func TestTheBoundOnPublishingCountsBytes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ copies, size, least, most int }{
		{copies: 16, size: 20_000, least: 4 << 20, most: 5 << 20},
		{copies: 256, size: 20_000, least: 13 << 20, most: 15 << 20},
		{copies: 256, size: 3 << 20, least: 30 << 20, most: 37 << 20},
	} {
		b := breeder{event: core.NewObservation("note", strings.Repeat("x", c.size), nil), copies: c.copies}
		s := b.open(t, stream.NewMemoryStore())
		s.note("first")
		if _, bytes := s.published(); bytes < c.least || bytes > c.most {
			t.Errorf("%d copies of %d bytes: one event led to %d bytes", c.copies, c.size, bytes)
		}
	}
}

// A plugin that was away finds more of another's events than a session's first credit would cover.
func TestEarnedCreditOutlastsARestart(t *testing.T) {
	t.Parallel()
	store := stream.NewMemoryStore()
	s := breeder{event: core.NewObservation("seen", "", nil), copies: 1}.open(t, store)
	s.note(slices.Repeat([]string{"a"}, 400)...)
	s.published()
	s.end()

	h := newHost(t, func(c *plugins.Config) { c.Store = store })
	second := breeder{event: core.NewObservation("tally", "", nil), copies: 1}
	check(t, h.Add(sdk.Plugin{Name: "second", Subscribers: []sdk.Subscriber{{Kinds: []string{"seen"}, Func: second.receive}}}))
	if events, _ := h.open("one", "").published(); events != 800 {
		t.Errorf("%d events were published, not 800", events)
	}
}
