package plugins_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/stream"
)

// fullStore has no room for what the probe's subscriber publishes.
type fullStore struct{ stream.Store }

type fullLog struct{ stream.Log }

func (s fullStore) Open(ctx context.Context, session string, replay func(core.Event)) (stream.Log, error) {
	log, err := s.Store.Open(ctx, session, replay)
	return fullLog{log}, err
}

func (l fullLog) Append(line []byte) error {
	if strings.Contains(string(line), `"seen"`) {
		return errors.New("the disk is full")
	}
	return l.Log.Append(line)
}

func TestAFailedLogCostsASubscriberNoEvent(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	check(t, h.LoadDir(t.Context(), probeDir(t, plugins.Native, `permissions.publish = ["seen"]`)))
	store := h.Store
	h.Store = fullStore{store}
	s := h.open("one", "")
	s.note("kept")
	check(t, s.log.Settle(t.Context()))
	s.end()

	h.Store = store
	if seen := h.open("one", "").seen(); !slices.Equal(seen, []string{"kept"}) {
		t.Errorf("after the resume it saw %q; the log:\n%s", seen, h.logs.String())
	}
}
