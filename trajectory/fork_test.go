package trajectory_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

func TestForkAtEveryEvent(t *testing.T) {
	store := stream.NewMemoryStore()
	agentSession(t, store, "s")
	all, open, forks := events(t, store, "s"), 0, 0
	workspace, err := stream.Workspace(t.Context(), store, "s")
	must(t, err)
	for _, e := range all {
		if e.NeedsAnswer() {
			open++
		} else if e.Action == "" && e.Cause.Valid {
			open--
		}
		id := fmt.Sprint("f", e.ID)
		err := trajectory.Fork(t.Context(), store, "s", id, e.ID)
		if open > 0 {
			if _, missing := store.Len(t.Context(), id); !errors.Is(err, trajectory.ErrForkPoint) || missing == nil {
				t.Errorf("at %d, with an action open: %v", e.ID, err)
			}
			continue
		}
		must(t, err)
		forks++
		kept, _ := stream.Workspace(t.Context(), store, id)
		if !slices.Equal(events(t, store, id)[:e.ID+1], all[:e.ID+1]) || kept != workspace || kept == "" {
			t.Errorf("the fork at %d differs, in the workspace %q", e.ID, kept)
		}
		if goOn(t, store, id); checkSession(t, store, id) != "" {
			t.Errorf("the fork at %d has faults", e.ID)
		}
	}
	if forks < 8 || !slices.Equal(events(t, store, "s"), all) {
		t.Errorf("%d forks of %s", forks, outline(events(t, store, "s")))
	}
}

func TestForkRefusals(t *testing.T) {
	store := stream.NewFileStore(t.TempDir(), nil)
	write(t, store.Path("s"), lines(says(0), run(1, "a"), run(2, "b"), ran(3, 2), ran(4, 1), run(5, "c")))
	for at, want := range map[int64]string{
		3: "action 1 has no answer yet; the nearest valid point is 0 or 4",
		5: "the nearest valid point is 4", 6: "events 0 to 5, and no event 6", -1: "events 0 to 5, and no event -1",
	} {
		if err := trajectory.Fork(t.Context(), store, "s", "f", at); !errors.Is(err, trajectory.ErrForkPoint) || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("at %d: %v", at, err)
		}
	}
	if err := trajectory.Fork(t.Context(), store, "s", "s", 0); !errors.Is(err, trajectory.ErrExists) || len(events(t, store, "s")) != 6 {
		t.Errorf("onto itself: %v", err)
	}
	if err := trajectory.Fork(t.Context(), store, "other", "f", 0); !errors.Is(err, stream.ErrNotFound) {
		t.Errorf("no session: %v", err)
	}
	if err := trajectory.Fork(t.Context(), faulty{store, func() error { return errors.ErrUnsupported }}, "s", "f", 4); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a failed write: %v", err)
	}
	must(t, store.Delete(t.Context(), "s"))
	noSessions(t, store)
}
