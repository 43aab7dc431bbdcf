// Package storetest checks that a [stream.Store] keeps the stream's guarantees.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// Run runs the conformance suite. newStore returns an empty store for each test.
func Run(t *testing.T, newStore func(t *testing.T) stream.Store) {
	for name, test := range map[string]func(*testing.T, stream.Store){
		"Resume": resume, "OneWriter": oneWriter, "Seek": seek, "LargeEvent": largeEvent,
		"Follow": follow, "SubscribeWhileAppending": subscribeWhileAppending,
		"DurableSubscriber": durableSubscriber, "Buckets": buckets, "Sessions": sessions,
	} {
		t.Run(name, func(t *testing.T) {
			store := newStore(t)
			t.Cleanup(func() { must(t, store.Close()) })
			test(t, store)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, store stream.Store, session string) *stream.Stream {
	t.Helper()
	s, err := stream.Open(t.Context(), stream.Config{Store: store, Session: session})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close(context.Background())) })
	return s
}

func note(t *testing.T, s *stream.Stream, kind, content string) core.Event {
	t.Helper()
	e, err := s.Append(core.NewObservation(kind, content, nil))
	if err != nil {
		t.Error(err)
	}
	return e
}

func collect(t *testing.T, events iter.Seq2[core.Event, error]) (all []core.Event) {
	t.Helper()
	for e, err := range events {
		must(t, err)
		all = append(all, e)
	}
	return all
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func resume(t *testing.T, store stream.Store) {
	s := open(t, store, "s")
	var want []core.Event
	for _, e := range []core.Event{
		{Source: core.SourceAgent, Action: "gone", Args: "{\n\"a\": [1]}", More: `{"future":true}`},
		{Source: core.SourceEnvironment, Cause: core.RefTo(0), Observation: "gone", Content: "é\n\xff", Handler: "p"},
		{Source: core.SourceUser, Action: "open"},
	} {
		stored, err := s.Append(e)
		must(t, err)
		want = append(want, stored)
	}
	must(t, s.Close(t.Context()))
	s = open(t, store, "s")
	if got := collect(t, s.Read(t.Context(), 0)); !slices.Equal(got, want) {
		t.Fatalf("got %+v\nwant %+v", got, want)
	}
	if got := s.Unanswered(); !slices.Equal(got, []int64{2}) {
		t.Errorf("unanswered: %v", got)
	}
	if _, err := s.Append(want[1]); !errors.Is(err, stream.ErrAnswer) {
		t.Errorf("a second answer: %v", err)
	}
	if e := note(t, s, "note", ""); e.ID != 3 {
		t.Errorf("the next id is %d", e.ID)
	}
}

func oneWriter(t *testing.T, store stream.Store) {
	s := open(t, store, "s")
	if _, err := stream.Open(t.Context(), stream.Config{Store: store, Session: "s"}); !errors.Is(err, stream.ErrLocked) || !strings.Contains(err.Error(), "process") {
		t.Errorf("a second writer: %v", err)
	}
	if err := store.Delete(t.Context(), "s"); !errors.Is(err, stream.ErrLocked) {
		t.Errorf("deleting under a writer: %v", err)
	}
	must(t, s.Close(t.Context()))
	open(t, store, "s")
	for _, name := range []string{"", "..", "../x", "a/b", `a\b`, ".hidden", strings.Repeat("a", 129)} {
		if _, err := stream.Open(t.Context(), stream.Config{Store: store, Session: name}); err == nil {
			t.Errorf("the id %q was accepted", name)
		}
	}
}

func seek(t *testing.T, store stream.Store) {
	s := open(t, store, "s")
	const n = 300
	for i := range n {
		note(t, s, []string{"even", "odd"}[i%2], fmt.Sprintf("<É%d>%s", i, strings.Repeat("x", i*i*i%5000)))
	}
	for from := int64(0); from < n+8; from += 7 {
		got := collect(t, stream.Search(t.Context(), store, "s", stream.Query{From: from, Limit: 2}))
		if len(got) != int(max(min(n-from, 2), 0)) || len(got) > 0 && got[0].ID != from {
			t.Fatalf("from %d: %d events", from, len(got))
		}
	}
	for want, q := range map[string]stream.Query{
		"[297 298 299]": {Limit: 3},
		"[96 98]":       {Limit: 2, Before: 100, Kinds: []string{"even"}},
		"[7]":           {Limit: 5, Text: "<é7>"},
		"[298 299]":     {From: 298},
	} {
		events, err := stream.Tail(t.Context(), store, "s", q)
		must(t, err)
		var ids []int64
		for _, e := range events {
			ids = append(ids, e.ID)
		}
		if fmt.Sprint(ids) != want {
			t.Errorf("%+v: got %v, want %s", q, ids, want)
		}
	}
}

func largeEvent(t *testing.T, store stream.Store) {
	s := open(t, store, "s")
	content := strings.Repeat("0123456789abcdef", 15<<16)
	note(t, s, "large", content)
	if _, err := s.Append(core.NewObservation("large", strings.Repeat("\n", 8<<20), nil)); !errors.Is(err, core.ErrTooLarge) {
		t.Errorf("over the limit: %v", err)
	}
	note(t, s, "small", "")
	got, err := stream.Tail(t.Context(), store, "s", stream.Query{Limit: 2})
	if err != nil || len(got) != 2 || got[0].Content != content || got[1].ID != 1 {
		t.Fatalf("%d events, %v", len(got), err)
	}
}

func follow(t *testing.T, store stream.Store) {
	s := open(t, store, "s")
	note(t, s, "note", "")
	note(t, s, "note", "")
	want := int64(1)
	for e, err := range store.Follow(bounded(t), "s", 1) {
		if err != nil || e.ID != want {
			t.Fatalf("got %d, %v; want %d", e.ID, err, want)
		}
		if want++; want == 20 {
			break
		}
		note(t, s, "note", "")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	var last error
	for _, last = range store.Follow(ctx, "s", 100) {
		continue
	}
	if !errors.Is(last, context.DeadlineExceeded) {
		t.Errorf("a cancelled follower: %v", last)
	}
}

func subscribeWhileAppending(t *testing.T, store stream.Store) {
	s := open(t, store, "s")
	const writers, each = 4, 500
	var next [writers]int64
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := range each {
				if note(t, s, "note", ""); i != w*each/writers {
					continue
				}
				_, err := s.Subscribe(stream.Subscriber{ID: fmt.Sprint(w), To: core.SubscriberFunc(func(_ context.Context, e core.Event) error {
					if e.ID != next[w] {
						t.Errorf("subscriber %d got %d, want %d", w, e.ID, next[w])
					}
					next[w] = e.ID + 1
					return nil
				})})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	must(t, s.Close(bounded(t)))
	if slices.Min(next[:]) != writers*each {
		t.Errorf("subscribers reached %v", next)
	}
}

func durableSubscriber(t *testing.T, store stream.Store) {
	var got []string
	for round := range 3 {
		s := open(t, store, "s")
		note(t, s, "wanted", fmt.Sprint(round))
		note(t, s, "other", "")
		if round != 1 {
			_, err := s.Subscribe(stream.Subscriber{
				ID: "audit", Durable: true, Filter: stream.Filter{Kinds: []string{"wanted"}},
				To: core.SubscriberFunc(func(_ context.Context, e core.Event) error { got = append(got, e.Content); return nil }),
			})
			must(t, err)
		}
		must(t, s.Close(bounded(t)))
	}
	if fmt.Sprint(got) != "[0 1 2]" {
		t.Errorf("got %v", got)
	}
}

func buckets(t *testing.T, store stream.Store) {
	open(t, store, "s")
	ctx, b := t.Context(), store.Bucket("s", "kv.a")
	values := map[string]string{"": "empty key", "../é\n *>": "a\nb", "K": "", "k": strings.Repeat("v", 3<<20), strings.Repeat("long", 256): "1"}
	sizes := map[string]int64{}
	for key, value := range values {
		must(t, b.Put(ctx, key, []byte("old")))
		must(t, b.Put(ctx, key, []byte(value)))
		sizes[key] = int64(len(value))
	}
	for key, value := range values {
		if got, err := b.Get(ctx, key); err != nil || string(got) != value {
			t.Errorf("%.20q: got %.20q, %v", key, got, err)
		}
	}
	must(t, b.Delete(ctx, "k"))
	must(t, b.Delete(ctx, "k"))
	delete(sizes, "k")
	if got, err := b.List(ctx); err != nil || !maps.Equal(got, sizes) {
		t.Errorf("listed %v, %v", got, err)
	}
	for _, other := range []stream.Bucket{store.Bucket("", "kv.a"), store.Bucket("s", "kv"), store.Bucket("s.kv", "a")} {
		if _, err := other.Get(ctx, "K"); !errors.Is(err, stream.ErrNotFound) {
			t.Errorf("another bucket has the key: %v", err)
		}
	}
	if store.Bucket("s", "../x").Put(ctx, "k", nil) == nil {
		t.Error("a bad bucket name was accepted")
	}
}

func sessions(t *testing.T, store stream.Store) {
	ctx := t.Context()
	open(t, store, "b.1")
	s := open(t, store, "a")
	last := note(t, s, "note", "")
	must(t, store.Bucket("a", "kv").Put(ctx, "k", nil))
	must(t, store.Bucket("", "kv").Put(ctx, "k", nil))
	got, err := store.Sessions(ctx)
	if want := []stream.Info{{ID: "a", Events: 1, Updated: last.Time}, {ID: "b.1"}}; err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %v, %v", got, err)
	}
	must(t, s.Close(ctx))
	must(t, store.Delete(ctx, "a"))
	_, lenErr := store.Len(ctx, "a")
	_, keyErr := store.Bucket("a", "kv").Get(ctx, "k")
	var readErr error
	for _, readErr = range store.Read(ctx, "a", 0) {
		continue
	}
	for i, err := range []error{lenErr, keyErr, readErr, store.Delete(ctx, "a")} {
		if !errors.Is(err, stream.ErrNotFound) {
			t.Errorf("call %d on a deleted session: %v", i, err)
		}
	}
	if e := note(t, open(t, store, "a"), "note", ""); e.ID != 0 {
		t.Errorf("a deleted session starts again at %d", e.ID)
	}
}
