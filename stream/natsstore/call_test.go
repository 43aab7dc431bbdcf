package natsstore_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

func TestAsk(t *testing.T) {
	_, cfg := alone(t)
	cfg.LeaseTimeout = 5 * time.Second
	owner, other, ctx := connect(t, cfg), connect(t, cfg), t.Context()
	if _, err := other.Ask(ctx, "a.b", nil); !errors.Is(err, natsstore.ErrNoOwner) || !errors.Is(err, stream.ErrNotFound) {
		t.Errorf("an unknown session: %v", err)
	}
	s := open(t, owner, "a.b")
	_, err := other.Ask(ctx, "a.b", nil)
	wantError(t, err, "takes no requests")

	owner.Serve(func(ctx context.Context, session string, request []byte) ([]byte, error) {
		switch string(request) {
		case "name":
			return []byte(session), nil
		case "fail":
			return nil, errors.New("no such thing")
		case "panic":
			panic("a bug")
		case "deadline":
			_, ok := ctx.Deadline()
			return []byte(map[bool]string{true: "set"}[ok]), nil
		case "too much":
			return make([]byte, natsstore.MaxPayload+1), nil
		}
		return request, nil
	})
	large := make([]byte, natsstore.MaxPayload)
	_, _ = rand.Read(large)
	if got, err := other.Ask(ctx, "a.b", large); err != nil || !bytes.Equal(got, large) {
		t.Errorf("%d bytes came back, %v", len(got), err)
	}
	if _, err := other.Ask(ctx, "a.b", append(large, 0)); !errors.Is(err, core.ErrTooLarge) {
		t.Errorf("over the limit: %v", err)
	}
	for request, want := range map[string]string{"fail": "no such thing", "panic": "a bug", "too much": "16 MiB"} {
		_, err := other.Ask(ctx, "a.b", []byte(request))
		wantError(t, err, want)
	}
	bounded, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, store := range []*natsstore.Store{owner, other} {
		for request, want := range map[string]string{"name": "a.b", "deadline": "set", "": ""} {
			if got, err := store.Ask(bounded, "a.b", []byte(request)); err != nil || string(got) != want {
				t.Errorf("%q: got %q, %v", request, got, err)
			}
		}
		if node, err := store.Owner(ctx, "a.b"); err != nil || node != owner.Node() {
			t.Errorf("the owner is %v, %v", node, err)
		}
	}
	must(t, s.Close(ctx))
	if _, err := other.Ask(ctx, "a.b", nil); !errors.Is(err, natsstore.ErrNoOwner) {
		t.Errorf("a closed session: %v", err)
	}
}

func TestAskEndsWhenTheOwnerVanishes(t *testing.T) {
	_, cfg := alone(t)
	other := connect(t, cfg)
	l := newLink(t, &cfg)
	owner := connect(t, cfg)
	owner.Serve(func(ctx context.Context, _ string, _ []byte) ([]byte, error) {
		l.cut()
		<-ctx.Done()
		return nil, nil
	})
	_, err := owner.Open(t.Context(), "s", ignore)
	must(t, err)
	if _, err := other.Ask(t.Context(), "s", nil); !errors.Is(err, natsstore.ErrNoReply) {
		t.Errorf("a request in flight: %v", err)
	}
	if _, err := other.Ask(t.Context(), "s", nil); !errors.Is(err, natsstore.ErrNoOwner) {
		t.Errorf("a later request: %v", err)
	}
}

func silence(context.Context, string, []byte) ([]byte, error) { return nil, nil }

func TestAbandonedYieldsOnlyWhatADeadNodeHeld(t *testing.T) {
	c, cfg := alone(t)
	cfg.LeaseTimeout = 2 * time.Second
	watcher, js, far := connect(t, cfg), client(t, c.URL), cfg
	l := newLink(t, &far)
	dying := connect(t, far)
	dying.Serve(silence)
	single := connect(t, far) // as ohfw run is
	_, err := single.Open(t.Context(), "private", ignore)
	must(t, err)
	open(t, watcher, "alive")
	must(t, open(t, dying, "closed").Close(t.Context()))
	_, err = dying.Open(t.Context(), "held.1", ignore)
	must(t, err)
	l.cut()

	ctx, cancel := context.WithCancel(t.Context())
	seen := make(chan string, 100)
	go func() {
		defer close(seen)
		for session, err := range watcher.Abandoned(ctx) {
			if err != nil || session != "held.1" {
				t.Errorf("got %q, %v", session, err)
			}
			seen <- session
		}
	}()
	<-seen
	<-seen // It comes again while nobody takes it.
	open(t, watcher, "held.1")
	if n := watcher.Takeovers("held.1"); n != 1 {
		t.Errorf("%d takeovers", n)
	}
	eventually(t, "the dead node is forgotten", func() bool {
		return len(state(t, js, cfg, "data", "data.*."+dying.Node().ID).Subjects)+
			len(state(t, js, cfg, "data", "data.*."+dying.Node().ID+".>").Subjects) == 0
	})
	cancel()
	for range seen {
		continue
	}
}
