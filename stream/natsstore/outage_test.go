package natsstore_test

import (
	"errors"
	"iter"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

func TestAnAppendWaitsVisiblyThroughAnOutage(t *testing.T) {
	c, cfg := alone(t)
	follower := connect(t, cfg)
	var said journal
	cfg.Logger = slog.New(slog.NewTextHandler(&said, nil))
	cfg.URL = strings.Replace(cfg.URL, "//", "//me:hush@", 1)
	store := connect(t, cfg)
	s := open(t, store, "s")
	must(t, note(s, "before"))
	next, stop := iter.Pull2(follower.Follow(t.Context(), "s", 0))
	defer stop()
	follows := func(want string) {
		if e, err, _ := next(); err != nil || e.Content != want {
			t.Errorf("the follower got %q, %v; want %q", e.Content, err, want)
		}
	}
	follows("before")

	c.Servers[0].Kill()
	done := make(chan error)
	go func() { done <- note(s, "during") }()
	eventually(t, "the wait shows", func() bool { return said.has("waiting for NATS") })
	must(t, c.Servers[0].Start())
	must(t, <-done)
	must(t, s.Sync())
	follows("during")
	eventually(t, "the end shows", func() bool { return said.has("NATS is back") })
	wantNotes(t, store, "s", "before", "during")
	if said.has("hush") {
		t.Error("the log shows the password")
	}
}

func TestALongOutageFailsAndTheSessionResumes(t *testing.T) {
	c, cfg := alone(t)
	cfg.OutageTimeout = 3 * time.Second
	store := connect(t, cfg)
	busy, idle := open(t, store, "busy"), open(t, store, "idle")
	must(t, note(busy, "before"))
	c.Servers[0].Kill()
	err := note(busy, "during")
	if wantError(t, err, "nats.outage_timeout", "resumed"); !errors.Is(err, natsstore.ErrUnavailable) {
		t.Error(err)
	}
	<-idle.Context().Done()
	must(t, c.Servers[0].Start())

	cfg.OutageTimeout = 0
	other := connect(t, cfg)
	must(t, note(takeOver(t, other, "busy"), "after"))
	wantNotes(t, other, "busy", "before", "after")
	must(t, note(takeOver(t, store, "idle"), "on the same node"))
}

func takeOver(t testing.TB, store stream.Store, session string) (s *stream.Stream) {
	t.Helper()
	eventually(t, session+" is free", func() bool {
		var err error
		if s, err = stream.Open(t.Context(), stream.Config{Store: store, Session: session}); !errors.Is(err, stream.ErrLocked) {
			must(t, err)
		}
		return err == nil
	})
	return s
}

func TestALostAcknowledgementDoublesNothing(t *testing.T) {
	_, cfg := alone(t)
	direct := connect(t, cfg)
	l := newLink(t, &cfg)
	s := open(t, connect(t, cfg), "s")
	l.deaf.Store(true)
	done := make(chan error)
	go func() { done <- note(s, "once") }()
	eventually(t, "it is stored", func() bool { return len(history(t, direct, "s")) == 1 })
	l.mend()
	must(t, <-done)
	must(t, note(s, "next"))
	wantNotes(t, direct, "s", "once", "next")
}

func TestAnOwnerThatWasCutOffIsFenced(t *testing.T) {
	c, cfg := alone(t)
	other, js, ctx := connect(t, cfg), client(t, c.URL), t.Context()
	far := cfg
	far.LeaseTimeout = 2 * time.Second
	l := newLink(t, &far)
	old := connect(t, far)
	appending, large, idle, kept := open(t, old, "appending"), open(t, old, "large"), open(t, old, "idle"), open(t, old, "kept")
	synced := open(t, old, "synced")
	unsynced, err := stream.Open(ctx, stream.Config{Store: old, Session: "unsynced", NoSync: true})
	must(t, err)
	must(t, note(synced, "old"))
	must(t, synced.Sync())
	_, err = other.Open(ctx, "idle", ignore)
	if wantError(t, err, old.Node().String()); !errors.Is(err, stream.ErrLocked) {
		t.Error(err)
	}

	// The link fails in the middle of a large event.
	results := make(chan error)
	l.downAt.Store(l.sent.Load() + 700<<10)
	go func() { results <- note(large, strings.Repeat("x", 2<<20)) }()
	eventually(t, "the link is down", l.down.Load)
	l.drop()
	go func() { results <- note(appending, "stale") }()
	go func() { results <- synced.Sync() }()
	go func() { results <- unsynced.Sync() }()
	wantNoParts := func() {
		t.Helper()
		if left := state(t, js, cfg, "data", "data.part.>").Subjects; len(left) > 0 {
			t.Errorf("parts are left: %v", left)
		}
	}
	for _, session := range []string{"appending", "large", "synced", "unsynced"} {
		takeOver(t, other, session)
	}
	wantNoParts()
	must(t, other.Delete(ctx, "idle"))

	l.mend()
	for range 4 {
		if err := <-results; !errors.Is(err, natsstore.ErrLost) {
			t.Errorf("the old owner got %v", err)
		}
	}
	<-idle.Context().Done()
	wantNoParts()
	wantNotes(t, other, "appending")
	wantNotes(t, other, "large")
	must(t, note(kept, "nobody took this one"))
	must(t, kept.Sync())
}
