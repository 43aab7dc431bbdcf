package trajectory_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

// watched is a store that calls a function after each of its writes.
type watched struct {
	stream.Store
	after func()
}

type watchedBucket struct {
	stream.Bucket
	after func()
}

func (s watched) Open(ctx context.Context, id string, replay func(core.Event)) (stream.Log, error) {
	defer s.after()
	return faulty{s.Store, func() error { s.after(); return nil }}.Open(ctx, id, replay)
}

func (s watched) Bucket(session, name string) stream.Bucket {
	return watchedBucket{s.Store.Bucket(session, name), s.after}
}

func (b watchedBucket) Put(ctx context.Context, key string, value []byte) error {
	defer b.after()
	return b.Bucket.Put(ctx, key, value)
}

func (b watchedBucket) Delete(ctx context.Context, key string) error {
	b.after()
	return b.Bucket.Delete(ctx, key)
}

// killEverywhere runs a command on the store in dir, and then again on each state in
// which a kill could have left that folder. The first result is what all must give.
func killEverywhere(t *testing.T, dir string, sessions []string, command func(stream.Store) (string, error)) {
	var remains []string
	whole := stream.NewFileStore(dir, nil)
	want, err := command(watched{whole, func() {
		remains = append(remains, t.TempDir())
		must(t, os.CopyFS(remains[len(remains)-1], os.DirFS(dir)))
	}})
	must(t, err)
	ctx, refused := t.Context(), 0
	for _, dir := range remains {
		store := stream.NewFileStore(dir, nil)
		for _, id := range sessions {
			if n, _ := store.Len(ctx, id); n == 0 || stream.CheckWhole(ctx, store, id) == nil && export(t, store, id) == export(t, whole, id) {
				continue
			}
			refused++
			_, opening := stream.Open(ctx, stream.Config{Store: store, Session: id})
			_, checking := trajectory.CheckSession(ctx, store, id, func(trajectory.Finding) {})
			_, importing := trajectory.Import(ctx, trajectory.ImportConfig{Store: store, Path: filepath.Join(dir, id, "events.jsonl"), Session: "copy"})
			var replaying error
			for _, replaying = range trajectory.Replay(ctx, trajectory.ReplayConfig{Store: store, Session: id}) {
			}
			for i, err := range []error{opening, checking, importing, replaying, trajectory.Fork(ctx, store, id, "copy", 0)} {
				if !errors.Is(err, stream.ErrUnfinished) {
					t.Fatalf("use %d of the half-made %s: %v", i, id, err)
				}
			}
		}
		if got, err := command(store); err != nil || got != want {
			t.Fatalf("the second run gave %s, %v; want %s", got, err, want)
		}
		for _, id := range sessions {
			if must(t, stream.CheckWhole(ctx, store, id)); export(t, store, id) != export(t, whole, id) {
				t.Errorf("the second run made %s", outline(events(t, store, id)))
			}
		}
		if _, err := command(store); !errors.Is(err, trajectory.ErrExists) {
			t.Errorf("a third run: %v", err)
		}
	}
	if refused < 3 {
		t.Errorf("only %d of %d states were half-made", refused, len(remains))
	}
}

const dated = `,"timestamp":"2025-03-04T10:00:00"`

func TestKilledImport(t *testing.T) {
	path := file(t, lines(`"history":`+list(says(0)+dated, says(1)), `"history":`+list(says(0)+dated, run(1, "a"))))
	killEverywhere(t, t.TempDir(), []string{"e-1", "e-2"}, func(store stream.Store) (string, error) {
		made, err := trajectory.Import(t.Context(), trajectory.ImportConfig{Store: store, Path: path, Session: "e"})
		return fmt.Sprint(made), err
	})
}

func TestKilledFork(t *testing.T) {
	dir := t.TempDir()
	store := stream.NewFileStore(dir, nil)
	importPath(t, store, file(t, list(says(0), run(1, "a"), ran(2, 1), says(3))), "s")
	must(t, store.Bucket("s", stream.SessionBucket).Put(t.Context(), "safeguards", []byte("confirmation_mode")))
	killEverywhere(t, dir, []string{"f"}, func(store stream.Store) (string, error) {
		if err := trajectory.Fork(t.Context(), store, "s", "f", 2); err != nil {
			return "", err
		}
		kept, err := store.Bucket("f", stream.SessionBucket).Get(t.Context(), "safeguards")
		return string(kept), err
	})
}

func TestImportSparesWhatIsNotItsOwn(t *testing.T) {
	store := stream.NewMemoryStore()
	again := func(store stream.Store, text, session string) error {
		_, err := trajectory.Import(t.Context(), trajectory.ImportConfig{Store: store, Path: file(t, text), Session: session})
		return err
	}
	must(t, again(faulty{store, func() error {
		if err := again(store, list(says(0)), "busy"); !errors.Is(err, stream.ErrLocked) {
			t.Errorf("over an import that is under way: %v", err)
		}
		return nil
	}}, list(says(0), says(1)), "busy"))

	must(t, again(store, evaluation, "e"))
	must(t, store.Delete(t.Context(), "e-2"))
	if err := again(store, list(run(0, "other"))+list(says(0)), "e"); !errors.Is(err, trajectory.ErrExists) {
		t.Errorf("over part of another file's import: %v", err)
	}
}
