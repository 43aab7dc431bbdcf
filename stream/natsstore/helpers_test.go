package natsstore_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > 2*time.Minute {
			t.Fatal("gave up waiting until", what)
		}
	}
}

// settings returns those of a new, empty store.
func settings(c *natstest.Cluster) natsstore.Config {
	return natsstore.Config{
		URL: c.URL, Replicas: len(c.Servers), Prefix: rand.Text()[:6], LeaseTimeout: time.Second,
		Logger: slog.New(slog.DiscardHandler),
	}
}

// alone starts one server, for a test that runs beside others.
func alone(t *testing.T) (*natstest.Cluster, natsstore.Config) {
	t.Parallel()
	c := natstest.New(t, natstest.Config{})
	return c, settings(c)
}

func connect(t testing.TB, cfg natsstore.Config) *natsstore.Store {
	t.Helper()
	store, err := natsstore.Open(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func open(t testing.TB, store stream.Store, session string) *stream.Stream {
	t.Helper()
	s, err := stream.Open(t.Context(), stream.Config{Store: store, Session: session})
	must(t, err)
	t.Cleanup(func() { _ = s.Close(context.Background()) })
	return s
}

func note(s *stream.Stream, content string) error {
	_, err := s.Append(core.NewObservation("note", content, nil))
	return err
}

// history returns a session's events, whose ids must have no gaps.
func history(t testing.TB, store stream.Store, session string) (events []core.Event) {
	t.Helper()
	for e, err := range store.Read(t.Context(), session, 0) {
		must(t, err)
		if e.ID != int64(len(events)) {
			t.Fatalf("%s: event %d has the id %d", session, len(events), e.ID)
		}
		events = append(events, e)
	}
	return events
}

func wantNotes(t testing.TB, store stream.Store, session string, want ...string) {
	t.Helper()
	var got []string
	for _, e := range history(t, store, session) {
		got = append(got, e.Content)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s has %.20q, want %.20q", session, got, want)
	}
}

func wantError(t testing.TB, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("want %q in the error: %v", word, err)
		}
	}
}

// client is an operator's view of the server.
func client(t testing.TB, url string) jetstream.JetStream {
	t.Helper()
	nc, err := nats.Connect(url)
	must(t, err)
	t.Cleanup(nc.Close)
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(time.Minute))
	must(t, err)
	return js
}

// state describes the stream "log" or "data", with the subjects that match a filter.
func state(t testing.TB, js jetstream.JetStream, cfg natsstore.Config, name, filter string) jetstream.StreamState {
	t.Helper()
	s, err := js.Stream(t.Context(), cfg.Prefix+"_"+name)
	must(t, err)
	info, err := s.Info(t.Context(), jetstream.WithSubjectFilter(cfg.Prefix+"."+filter))
	must(t, err)
	return info.State
}

// journal collects what a logger says.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) has(text string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Contains(j.text.String(), text)
}

// A link is a network between a store and one server, which can fail.
type link struct {
	url      string
	deaf     atomic.Bool  // what the server says is lost
	down     atomic.Bool  // nothing passes, and nobody can connect
	downAt   atomic.Int64 // if set, it goes down once this much was sent
	sent     atomic.Int64
	received atomic.Int64
	conns    sync.Map
	hold     atomic.Pointer[func(sent []byte)] // may delay what the store sends
}

func newLink(t testing.TB, cfg *natsstore.Config) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l, server := &link{url: "nats://" + listener.Addr().String()}, strings.TrimPrefix(cfg.URL, "nats://")
	cfg.URL = l.url
	t.Cleanup(func() { _ = listener.Close(); l.drop() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", server)
			if err != nil {
				_ = near.Close()
				continue
			}
			l.conns.Store(near, nil)
			go l.carry(far, near, func(data []byte) bool {
				if hold := l.hold.Load(); hold != nil {
					(*hold)(data)
				}
				if sent, limit := l.sent.Add(int64(len(data))), l.downAt.Load(); limit > 0 && sent > limit {
					l.down.Store(true)
				}
				return true
			})
			go l.carry(near, far, func(data []byte) bool { l.received.Add(int64(len(data))); return !l.deaf.Load() })
		}
	}()
	return l
}

func (l *link) carry(to io.WriteCloser, from io.Reader, pass func([]byte) bool) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if err != nil || l.down.Load() {
			return
		}
		if pass(buffer[:n]) {
			_, _ = to.Write(buffer[:n])
		}
	}
}

// holdAt holds up all that the store sends, on any connection, from some text on.
func (l *link) holdAt(text string) (reached chan struct{}, release func()) {
	reached, released := make(chan struct{}), make(chan struct{})
	var once sync.Once
	var holding atomic.Bool
	l.hold.Store(new(func(sent []byte) {
		if holding.Load() || strings.Contains(string(sent), text) {
			holding.Store(true)
			once.Do(func() { close(reached) })
			<-released
		}
	}))
	return reached, func() { close(released) }
}

// drop breaks the open connections.
func (l *link) drop() {
	for conn := range l.conns.Range {
		_ = conn.(net.Conn).Close()
	}
}

func (l *link) cut()  { l.down.Store(true); l.drop() }
func (l *link) mend() { l.downAt.Store(0); l.deaf.Store(false); l.drop(); l.down.Store(false) }

func ignore(core.Event) {}
