package natsstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/storetest"
)

func TestConformance(t *testing.T) {
	c, _ := alone(t)
	storetest.Run(t, func(t *testing.T) stream.Store { return connect(t, settings(c)) })
}

// fill appends lines that are like a stream's, without a stream.
func fill(t testing.TB, log stream.Log, from, to int) {
	for id := from; id < to; id++ {
		must(t, log.Append(append(line(id), '\n')))
	}
}

func line(id int) []byte {
	return fmt.Appendf(nil, `{"id":%d,"timestamp":"2026-01-02T03:04:05.000006","source":"agent","observation":"note","content":"","extras":{}}`, id)
}

func TestReadingFromAnIDSkipsTheRest(t *testing.T) {
	c, cfg := alone(t)
	store, random := connect(t, cfg), rand.New(rand.NewPCG(1, 2))
	// Uneven bursts of two sessions, with reopenings, put ids and sequence numbers out of step.
	lengths := map[string]int{}
	for range 24 {
		session, n := []string{"a", "b"}[random.IntN(2)], random.IntN(14)
		log, err := store.Open(t.Context(), session, ignore)
		must(t, err)
		fill(t, log, lengths[session], lengths[session]+n*n)
		must(t, log.Close())
		lengths[session] += n * n
	}
	near := cfg
	l := newLink(t, &near)
	reader := connect(t, near)
	cost := func(read func()) int64 { before := l.received.Load(); read(); return l.received.Load() - before }
	for session, n := range lengths {
		whole := cost(func() { history(t, reader, session) })
		for from := 0; from < n; from += 1 + random.IntN(40) {
			for e, err := range reader.Read(t.Context(), session, int64(from)) {
				if err != nil || e.ID != int64(from) {
					t.Fatalf("from %d: got %d, %v", from, e.ID, err)
				}
				break
			}
		}
		tail := cost(func() {
			if got, err := stream.Tail(t.Context(), reader, session, stream.Query{Limit: 5}); err != nil || len(got) != 5 || got[4].ID != int64(n-1) {
				t.Errorf("the tail of %d events is %v, %v", n, got, err)
			}
		})
		if tail > whole/4 {
			t.Errorf("the tail took %d bytes, and all %d events %d", tail, n, whole)
		}
	}
	if n := state(t, client(t, c.URL), cfg, "log", ">").Consumers; n != 0 {
		t.Errorf("%d consumers are left", n)
	}
}

func TestLargeValuesLeaveNothingBehind(t *testing.T) {
	c, cfg := alone(t)
	store, js, ctx := connect(t, cfg), client(t, c.URL), t.Context()
	wantParts := func(want int) {
		t.Helper()
		if got := len(state(t, js, cfg, "data", "data.part.>").Subjects); got != want {
			t.Errorf("%d parts are stored, want %d", got, want)
		}
	}
	const size, parts = 600 << 10, 3
	s, b := open(t, store, "s"), store.Bucket("s", "kv")
	var wg sync.WaitGroup
	for i := range byte(4) {
		wg.Go(func() {
			for range 2 {
				err := b.Put(ctx, "k", bytes.Repeat([]byte{i}, size))
				got, getErr := b.Get(ctx, "k")
				if err != nil || getErr != nil || len(got) != size || bytes.Count(got, got[:1]) != size {
					t.Errorf("got %d bytes, %v, %v", len(got), err, getErr)
				}
			}
		})
	}
	wg.Wait()
	wantParts(parts)
	must(t, b.Put(ctx, "k", []byte("small")))
	wantParts(0)
	must(t, b.Put(ctx, "k", make([]byte, size)))
	must(t, b.Delete(ctx, "k"))
	wantParts(0)

	must(t, b.Put(ctx, "k", make([]byte, size)))
	must(t, note(s, strings.Repeat("x", size)))
	wantParts(2 * parts)
	must(t, s.Close(ctx))
	must(t, store.Delete(ctx, "s"))
	must(t, store.Close())
	for _, name := range []string{"log", "data"} {
		if left := state(t, js, cfg, name, ">"); left.Msgs != 0 {
			t.Errorf("%v is left", left.Subjects)
		}
	}
}

func TestDamageIsReported(t *testing.T) {
	c, cfg := alone(t)
	store, js, ctx := connect(t, cfg), client(t, c.URL), t.Context()
	s := open(t, store, "gap")
	for range 3 {
		must(t, note(s, ""))
	}
	log, err := js.Stream(ctx, cfg.Prefix+"_log")
	must(t, err)
	must(t, log.DeleteMsg(ctx, 3))
	for _, err = range store.Read(ctx, "gap", 0) {
		continue
	}
	wantError(t, err, "has lost events")

	_, err = js.Publish(ctx, cfg.Prefix+".log.foreign", []byte("hello"))
	must(t, err)
	infos, err := store.Sessions(ctx)
	if err != nil || len(infos) != 2 || !strings.Contains(infos[0].Problem, "not written by ohfw") || infos[1].Events != 3 {
		t.Errorf("got %+v, %v", infos, err)
	}
}

func TestAFullStreamRefusesAndKeepsItsEvents(t *testing.T) {
	c, cfg := alone(t)
	store, js := connect(t, cfg), client(t, c.URL)
	s := open(t, store, "s")
	must(t, note(s, "kept"))
	log, err := js.Stream(t.Context(), cfg.Prefix+"_log")
	must(t, err)
	limited := log.CachedInfo().Config
	limited.MaxBytes = 2000
	_, err = js.UpdateStream(t.Context(), limited)
	must(t, err)
	wantError(t, note(s, strings.Repeat("x", 1900)), "maximum bytes")
	wantNotes(t, store, "s", "kept")
}

func TestOneOfManyOpenersWins(t *testing.T) {
	_, cfg := alone(t)
	cfg.LeaseTimeout = 0
	var stores []stream.Store
	for range 5 {
		stores = append(stores, connect(t, cfg))
	}
	for range 5 {
		won := make(chan stream.Log, len(stores))
		var wg sync.WaitGroup
		for _, store := range stores {
			wg.Go(func() {
				if log, err := store.Open(t.Context(), "s", ignore); err == nil {
					won <- log
				} else if !errors.Is(err, stream.ErrLocked) {
					t.Error(err)
				}
			})
		}
		if wg.Wait(); len(won) != 1 {
			t.Fatalf("%d won", len(won))
		}
		must(t, (<-won).Close())
	}
}
