package server

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/stream/natsstore"
)

// The tests of cmd/ohfw kill and freeze nodes. This one has the race detector and openapi.json.
func TestInputAndStatusPassBetweenNodes(t *testing.T) {
	nats := natstest.New(t, natstest.Config{})
	node := func() (*fixture, *natsstore.Store) {
		store, err := natsstore.Open(t.Context(), natsstore.Config{URL: nats.URL, LeaseTimeout: 4 * time.Second, Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		t.Cleanup(func() { _ = store.Close() })
		return start(t, func(host *ohfw.Config, _ *Config) { host.Store = store }), store
	}
	owner, store := node()
	other, _ := node()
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
