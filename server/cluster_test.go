package server

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

func openStore(t *testing.T, nats *natstest.Cluster) *natsstore.Store {
	store, err := natsstore.Open(t.Context(), natsstore.Config{URL: nats.URL, LeaseTimeout: 4 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func startNode(t *testing.T, nats *natstest.Cluster, adjust ...func(*ohfw.Config, *Config)) (*fixture, *natsstore.Store) {
	store := openStore(t, nats)
	return start(t, append(adjust, func(host *ohfw.Config, _ *Config) { host.Store = store })...), store
}

// The tests of cmd/ohfw kill and freeze nodes. This one has the race detector and openapi.json.
func TestInputAndStatusPassBetweenNodes(t *testing.T) {
	t.Parallel()
	nats := natstest.New(t, natstest.Config{})
	owner, store := startNode(t, nats)
	other, _ := startNode(t, nats)
	owner.call(201, "POST api/sessions", `{"id":"s"}`)
	other.call(409, "POST api/sessions", `{"id":"s"}`)
	echoed := other.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo","args":{"text":"hi"},"timeout":30}`)
	if echoed.Object("answer").String("content") != "hi" || echoed.Object("event").Get("timeout") != "30" {
		t.Errorf("got %s", echoed)
	}
	eventually(t, "the other node names the owner", func() bool {
		return other.call(200, "GET api/sessions/s", "").Object("owner").String("id") == store.Node().ID
	})
	held := other.call(202, "POST api/sessions/s/actions?wait=60", `{"action":"risky"}`).Object("event").Get("id")
	other.call(202, fmt.Sprintf("POST api/sessions/s/actions/%s/reject", held), "")
	other.call(409, fmt.Sprintf("POST api/sessions/s/actions/%s/approve", held), "")

	// Input that comes during a drain waits for the session to be free.
	other.call(202, "POST api/sessions/s/actions", `{"action":"gate"}`)
	drained := make(chan error)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		drained <- owner.Close(ctx)
	}()
	eventually(t, "the owner drains", func() bool {
		owner.keeper.mu.Lock()
		defer owner.keeper.mu.Unlock()
		return owner.keeper.closed
	})
	other.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo"}`)
	if must(t, <-drained); other.live("s") == nil {
		t.Error("the other node must have the session")
	}
}

func TestATakeoverWithoutTheGuardsPausesTheAgent(t *testing.T) {
	t.Parallel()
	nats := natstest.New(t, natstest.Config{})
	first, store := startNode(t, nats, withModel(llmtest.Turn{Silent: true}))
	second, _ := startNode(t, nats, withModel(llmtest.Say("Done.")), func(host *ohfw.Config, _ *Config) { host.Plugins = nil })
	first.create("s")
	first.call(202, "POST api/sessions/s/messages", `{"content":"Work."}`)
	must(t, first.Close(t.Context()))
	must(t, store.Close())
	eventually(t, "the log says why", func() bool { return len(second.page("s/events?q=safeguards&kind=change_agent_state").Events) == 1 })
	second.refused(409, "unguarded", "careful", "POST api/sessions/s/resume", "")
	second.refused(409, "unguarded", "careful", "POST api/sessions/s/messages", `{"content":"Go on without."}`)
	second.call(202, "POST api/sessions/s/drop-safeguards", "")
	if got := second.call(200, "POST api/sessions/s/messages?wait=60", `{"content":"Go on without."}`); got.Object("agent").String("cause") != "replied" {
		t.Errorf("got %s", got)
	}
}

// interrupted is a store whose next opening meets an outage.
type interrupted struct {
	*natsstore.Store
	next atomic.Bool
}

func (s *interrupted) Open(ctx context.Context, session string, replay func(core.Event)) (stream.Log, error) {
	if s.next.Swap(false) {
		return nil, natsstore.ErrUnavailable
	}
	return s.Store.Open(ctx, session, replay)
}

func TestAnOpeningThatMeetsAnOutageIsFinishedLater(t *testing.T) {
	t.Parallel()
	store := &interrupted{Store: openStore(t, natstest.New(t, natstest.Config{}))}
	f := start(t, func(host *ohfw.Config, _ *Config) { host.Store = store })
	log, err := store.Open(t.Context(), "s", nil)
	must(t, err)
	must(t, log.Close())
	store.next.Store(true)
	f.refused(503, "unavailable", "try again", "POST api/sessions/s/actions", `{"action":"echo"}`)
	eventually(t, "the session is open", func() bool { return f.live("s") != nil })
}
