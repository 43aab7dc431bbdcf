package natsstore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

func wantValue(t *testing.T, b stream.Bucket, key, want string) {
	t.Helper()
	got, err := b.Get(t.Context(), key)
	if errors.Is(err, stream.ErrNotFound) {
		got, err = []byte("absent"), nil
	}
	if err != nil || string(got) != want {
		t.Errorf("%s is %.20q, %v; want %q", key, got, err, want)
	}
}

func TestAStaleOwnerChangesNoValue(t *testing.T) {
	_, cfg := alone(t)
	other, ctx := connect(t, cfg), t.Context()
	l := newLink(t, &cfg)
	old := connect(t, cfg)
	changes := map[string]func(stream.Bucket) error{
		"put":    func(b stream.Bucket) error { return b.Put(ctx, "k", []byte("stale")) },
		"large":  func(b stream.Bucket) error { return b.Put(ctx, "k", make([]byte, 600<<10)) },
		"delete": func(b stream.Bucket) error { return b.Delete(ctx, "k") },
	}
	for session := range changes {
		open(t, old, session)
		must(t, old.Bucket(session, "kv").Put(ctx, "k", []byte("old")))
	}
	l.cut()
	results := make(chan error)
	for session, change := range changes {
		go func() { results <- change(old.Bucket(session, "kv")) }()
	}
	for session := range changes {
		s := takeOver(t, other, session)
		must(t, other.Bucket(session, "kv").Put(ctx, "k", []byte("new")))
		must(t, s.Close(ctx))
	}
	l.mend()
	for range changes {
		if err := <-results; !errors.Is(err, natsstore.ErrLost) {
			t.Errorf("the old owner got %v", err)
		}
	}
	for session, change := range changes {
		if err := change(old.Bucket(session, "kv")); !errors.Is(err, natsstore.ErrLost) {
			t.Errorf("a later %s got %v", session, err)
		}
		wantValue(t, other.Bucket(session, "kv"), "k", "new")
	}
}

// The value is held up in the network, after every check that its writer could make.
func TestAValueOnItsWayIsRefusedAfterATakeover(t *testing.T) {
	_, cfg := alone(t)
	other, ctx := connect(t, cfg), t.Context()
	l := newLink(t, &cfg)
	old := connect(t, cfg)
	open(t, old, "s")
	must(t, old.Bucket("s", "kv").Put(ctx, "k", []byte("old")))
	reached, release := l.holdAt("held up")
	result := make(chan error)
	go func() { result <- old.Bucket("s", "kv").Put(ctx, "k", []byte("held up")) }()
	<-reached
	takeOver(t, other, "s")
	release()
	if err := <-result; !errors.Is(err, natsstore.ErrLost) {
		t.Errorf("the old owner got %v", err)
	}
	wantValue(t, other.Bucket("s", "kv"), "k", "old")
	must(t, other.Bucket("s", "kv").Put(ctx, "k", []byte("new")))
	wantValue(t, other.Bucket("s", "kv"), "k", "new")
}

func TestValuesThatWereCutShortLeaveNoParts(t *testing.T) {
	c, cfg := alone(t)
	other, js, ctx, far := connect(t, cfg), client(t, c.URL), t.Context(), cfg
	parts := func() int { return len(state(t, js, cfg, "data", "data.part.>").Subjects) }
	whole := string(make([]byte, 600<<10))

	// A writer gives up while its value is on its way.
	l := newLink(t, &far)
	impatient := connect(t, far)
	open(t, impatient, "impatient")
	reached, release := l.holdAt("Ohfw-Parts")
	cancelled, cancel := context.WithCancel(ctx)
	go func() { <-reached; cancel(); l.mend(); release() }()
	if err := impatient.Bucket("impatient", "kv").Put(cancelled, "k", []byte(whole)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	must(t, impatient.Close())
	takeOver(t, other, "impatient")
	must(t, other.Bucket("impatient", "kv").Delete(ctx, "k"))
	if n := parts(); n != 0 {
		t.Errorf("%d parts are left", n)
	}

	// Writers die in the middle of one.
	for i, session := range []string{"s", ""} {
		far = cfg
		l := newLink(t, &far)
		dying := connect(t, far)
		if session != "" {
			open(t, dying, session)
		}
		must(t, dying.Bucket(session, "kv").Put(ctx, "k", []byte(whole)))
		l.downAt.Store(l.sent.Load() + 700<<10)
		go func() { _ = dying.Bucket(session, "kv").Put(ctx, "k", make([]byte, 2<<20)) }()
		eventually(t, "the link is down", l.down.Load)
		l.drop()
		kept := 3 * (i + 1)
		if must(t, natsstore.SweepShared(other, ctx, time.Hour)); parts() <= kept {
			t.Error("the parts of a value that may yet be finished must stay")
		}
		if session != "" {
			takeOver(t, other, session)
		} else {
			must(t, natsstore.SweepShared(other, ctx, 0))
		}
		if n := parts(); n != kept {
			t.Errorf("session %q: %d parts are stored, want %d", session, n, kept)
		}
		wantValue(t, other.Bucket(session, "kv"), "k", whole)
		must(t, dying.Close())
	}
}

func TestADeletionThatWasCutShortLeavesNothingToANewSession(t *testing.T) {
	c, cfg := alone(t)
	store, ctx := connect(t, cfg), t.Context()
	s, b := open(t, store, "s"), store.Bucket("s", "kv")
	must(t, b.Put(ctx, "k", []byte("old")))
	must(t, s.Close(ctx))
	log, err := client(t, c.URL).Stream(ctx, cfg.Prefix+"_log")
	must(t, err)
	must(t, log.Purge(ctx))
	open(t, store, "s")
	wantValue(t, b, "k", "absent")
}
