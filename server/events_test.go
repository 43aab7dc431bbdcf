package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

func TestPagingFindsEveryMatchOnce(t *testing.T) {
	f := start(t)
	const total = 120
	f.write("s", total, steps)
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		from, before, limit := random.Int64N(total/2), random.Int64N(total+20), 1+random.IntN(40)
		q := []stream.Query{{}, {Source: "agent"}, {Text: "STEP 1"}, {Text: "absent"}, {Kinds: []string{"x", "run"}, Text: "7"}}[random.IntN(5)]
		var want []int64
		for id := from; id < min(before, total); id++ {
			if q.Match(steps(id)) {
				want = append(want, id)
			}
		}
		for _, direction := range []string{"forward", "backward"} {
			var got []int64
			for low, high := from, before; ; {
				p := f.page(fmt.Sprintf("s/events?from=%d&before=%d&limit=%d&direction=%s&source=%s&q=%s&kind=%s",
					low, high, limit, direction, q.Source, strings.ReplaceAll(q.Text, " ", "+"), strings.Join(q.Kinds, ",")))
				if p.Total != total || len(p.Events) > limit || p.Next != nil && len(p.Events) != limit {
					t.Fatalf("got %+v", p)
				}
				if direction == "forward" {
					got = append(got, ids(p.Events)...)
				} else {
					got = append(ids(p.Events), got...)
				}
				if p.Next == nil {
					break
				} else if direction == "forward" {
					low = *p.Next
				} else {
					high = *p.Next
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%s from %d before %d by %d, %+v: got %v, want %v", direction, from, before, limit, q, got, want)
			}
		}
	}
}

func TestClipAndChain(t *testing.T) {
	f := start(t)
	f.write("long", 1, func(int64) core.Event {
		return core.NewObservation("note", strings.Repeat("é", 99), map[string][]string{"list": {strings.Repeat("x", 99), "short"}})
	})
	got := f.call(200, "GET api/sessions/long/events/0?clip=32", "")
	if got.String("content") != strings.Repeat("é", 32)+"…" || got.Get("extras") != `{"list":["`+strings.Repeat("x", 32)+`…","short"]}` || got.Get("clipped") != "true" {
		t.Errorf("got %s", got)
	}
	if got := f.call(200, "GET api/sessions/long/events/0?clip=99", ""); got.Get("clipped") != "" {
		t.Errorf("got %s", got)
	}
	f.write("s", 100, steps)
	if got := ids(f.page("s/events/2/chain").Events); !slices.Equal(got, []int64{0, 1, 2, 3}) {
		t.Errorf("got %v", got)
	}
	if got := f.page("s/events/51/chain").Events; len(got) != maxCauses || f.call(200, "GET api/sessions/s/events/51/chain", "").Get("more") != "true" {
		t.Errorf("got %v", ids(got))
	}
}

func TestDamagedLog(t *testing.T) {
	f := start(t)
	f.write("s", 200, steps)
	log, err := os.ReadFile(f.files.Path("s"))
	must(t, err)
	must(t, os.WriteFile(f.files.Path("s"), []byte(strings.Replace(string(log), `{"id":3,`, `{"id"?3,`, 1)), 0o600))
	if p := f.page("s/events"); len(p.Events) != 3 || !strings.Contains(p.Problem, "events.jsonl:4") {
		t.Errorf("got %+v", p)
	}
	f.refused(500, "internal", "events.jsonl:4", "GET api/sessions/s", "")
	events := f.listen("s/stream?from=2")
	if events.event(2); events.next()["event"] != "problem" || events.next() != nil {
		t.Error("the stream must name the damage, and end")
	}
}

func TestStatusOfARemadeSession(t *testing.T) {
	f := start(t)
	for _, n := range []int{5, 2, 9} {
		f.write("s", n, steps)
		if s := f.statusOf("s"); s.Events != int64(n) || len(s.Open) != n%2 {
			t.Errorf("with %d events: %+v", n, s)
		}
	}
}

func TestStreamResumes(t *testing.T) {
	f := start(t)
	f.write("s", 4, steps)
	f.listen("s/stream").event(0)
	f.listen("s/stream?from=1", "Last-Event-ID", "2").event(3)
	f.refused(400, "invalid_request", "Last-Event-ID", "GET api/sessions/s/stream", "", "Last-Event-ID", "x")

	f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo","args":{"text":"a\r\n\ndata: b"}}`)
	events := f.listen("s/stream", "Last-Event-ID", "4")
	if e := events.event(5); e.Content != "a\r\n\ndata: b" {
		t.Errorf("got %+v", e)
	}
	f.call(202, "POST api/sessions/s/actions", `{"action":"gate","args":{"text":"half way\n"}}`)
	events.event(6)
	if got := events.next(); got["event"] != "progress" || got["id"] != "" || core.Object(got["data"]).String("content") != "half way\n" {
		t.Errorf("got %v", got)
	}
}

func TestSlowClientDelaysNobody(t *testing.T) {
	f := start(t)
	f.create("s")
	slow, quick := f.listen("s/stream"), f.listen("s/stream?clip=32")
	f.listen("s/stream") // Never read, it must not hold up the close either.
	const events = 48    // more than a socket and a cursor hold
	for id := range int64(events) {
		_, err := f.host.Live("s").Stream().Append(core.NewObservation("note", strings.Repeat("x", 256<<10), nil))
		must(t, err)
		quick.event(id)
	}
	for id := range int64(events) {
		slow.event(id)
	}
}

// There are more sessions than the 128 inotify instances that Linux allows a user.
func TestQuietStreamsReadNothing(t *testing.T) {
	var store *readCounter
	f := start(t, func(host *ohfw.Config, _ *Config) { store = &readCounter{Store: host.Store}; host.Store = store })
	const sessions = 140
	var streams []*listener
	for i := range sessions {
		f.write(fmt.Sprint("s", i), 1, steps)
		streams = append(streams, f.listen(fmt.Sprintf("s%d/stream", i)))
		streams[i].event(0)
	}
	before := store.reads.Load()
	time.Sleep(1200 * time.Millisecond)
	for i, events := range streams {
		log, err := stream.Open(t.Context(), stream.Config{Store: f.files, Session: fmt.Sprint("s", i), NoSync: true})
		must(t, err)
		_, err = log.Append(core.NewObservation("note", "", nil))
		must(t, errors.Join(err, log.Close(t.Context())))
		events.event(1)
		must(t, events.body.Close())
	}
	if n := store.reads.Load() - before; n > 0 {
		t.Errorf("the streams looked at the store %d times", n)
	}
	eventually(t, "nothing is followed", func() bool {
		f.openings.mu.Lock()
		defer f.openings.mu.Unlock()
		return len(f.openings.waiting) == 0
	})
}

func TestAnUnfinishedSessionIsRefused(t *testing.T) {
	f := start(t)
	f.write("s", 2, steps)
	must(t, f.files.Bucket("s", stream.SessionBucket).Put(t.Context(), stream.UnfinishedKey, nil))
	for _, line := range []string{"GET api/sessions/s", "GET api/sessions/s/events", "GET api/sessions/s/stream", "POST api/sessions/s/pause"} {
		f.refused(409, "session_unfinished", "import or fork", line, "")
	}
}

// readCounter counts the events that are read from a store.
type readCounter struct {
	stream.Store
	read, reads atomic.Int64
}

func (c *readCounter) Read(ctx context.Context, id string, from int64) iter.Seq2[core.Event, error] {
	c.reads.Add(1)
	return func(yield func(core.Event, error) bool) {
		for e, err := range c.Store.Read(ctx, id, from) {
			if c.read.Add(1); !yield(e, err) {
				return
			}
		}
	}
}

func TestReadsTouchOnlyWhatTheyNeed(t *testing.T) {
	var store readCounter
	f := start(t, func(host *ohfw.Config, _ *Config) { store.Store, host.Store = host.Store, &store })
	f.write("s", 5000, steps)
	f.statusOf("s")
	for _, path := range []string{"", "/events?direction=backward&limit=50", "/events?direction=backward&limit=10&source=agent", "/events?from=2500&limit=50", "/events/2500/chain"} {
		store.read.Store(0)
		if f.call(200, "GET api/sessions/s"+path, ""); store.read.Load() > 60 {
			t.Errorf("%s read %d events", path, store.read.Load())
		}
	}
}

// BenchmarkGrowth compares a thousand events with a million, and reports the highest heap on the way.
func BenchmarkGrowth(b *testing.B) {
	f := start(b)
	fetch := func(path string) {
		resp := f.open("GET api/sessions/"+path, "")
		defer resp.Body.Close()
		_, err := io.Copy(io.Discard, resp.Body)
		must(b, err)
	}
	for _, n := range []int{1000, 1_000_000} {
		id := fmt.Sprint(n)
		f.write(id, n, steps)
		measure := func(name string, work func()) {
			b.Run(name+"/"+id, func(b *testing.B) {
				var peak atomic.Uint64
				go func() {
					for stats := new(runtime.MemStats); b.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
						runtime.ReadMemStats(stats)
						peak.Store(max(peak.Load(), stats.HeapInuse))
					}
				}()
				for b.Loop() {
					work()
				}
				b.ReportMetric(float64(peak.Load())/(1<<20), "peak-MiB")
			})
		}
		measure("tail", func() { fetch(id + "/events?direction=backward&limit=50") })
		measure("first-status", func() { f.digests = digests{}; fetch(id) })
		measure("status", func() { fetch(id) })
		measure("search", func() { fetch(id + "/events?direction=backward&q=absent") })
		measure("all-pages", func() {
			for from := 0; from < n; from += maxPage {
				fetch(fmt.Sprintf("%s/events?from=%d&limit=%d", id, from, maxPage))
			}
		})
		measure("stream", func() {
			events, last := f.listen(id+"/stream"), fmt.Sprint("id: ", n-1)
			for events.lines.Scan() && events.lines.Text() != last {
			}
			must(b, events.lines.Err())
			must(b, events.body.Close())
		})
	}
}

func FuzzAction(f *testing.F) {
	server := start(f)
	server.create("s")
	f.Add(`{"action":"echo","args":{"text":"a"},"timeout":1}`)
	f.Add(`{"action":"echo","\u0073ource":"agent"}`)
	f.Fuzz(func(t *testing.T, body string) {
		client := *server
		client.t = t
		resp := client.open("POST api/sessions/s/actions", body)
		defer resp.Body.Close()
		data, err := io.ReadAll(resp.Body)
		must(t, err)
		if resp.StatusCode == 400 {
			return
		}
		e, err := core.ParseEvent(core.Object(data).Get("event"))
		if want := (core.Event{ID: e.ID, Time: e.Time, Source: core.SourceUser, Action: e.Action, Args: e.Args, Timeout: e.Timeout}); err != nil || e != want || !e.NeedsAnswer() {
			t.Errorf("got %d %s", resp.StatusCode, data)
		}
	})
}
