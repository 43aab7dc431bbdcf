package stream

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/ohfw/ohfw/core"
)

// EventAt returns one event of a session. If there is none, the error wraps [ErrNotFound].
func EventAt(ctx context.Context, store Store, session string, id int64) (core.Event, error) {
	for e, err := range store.Read(ctx, session, id) {
		if err != nil || e.ID == id {
			return e, err
		}
		break
	}
	return core.Event{}, fmt.Errorf("event %d of session %q: %w", id, session, ErrNotFound)
}

// Chain yields, in id order, an event, those that led to it by [core.Event.Parent],
// the verdicts and decisions about them, and the answer to its action. If depth
// is positive, it follows at most depth-1 parents.
func Chain(ctx context.Context, store Store, session string, id int64, depth int) iter.Seq2[core.Event, error] {
	return sequence(func(yield func(core.Event) bool) error {
		var line []int64 // the event and its parents
		awaited, remark := core.NoID, false
		for ref := core.RefTo(id); ref.Valid && (depth <= 0 || len(line) < depth); {
			e, err := EventAt(ctx, store, session, ref.ID)
			if err != nil {
				return err
			}
			if e.NeedsAnswer() && awaited == core.NoID && (e.ID == id || remark) {
				awaited = e.ID
			}
			line, ref, remark = append(line, e.ID), e.Parent(), e.ID == id && !e.Cause.Valid
		}
		slices.Reverse(line)
		inLine := func(ref core.Ref) bool {
			_, found := slices.BinarySearch(line, ref.ID)
			return ref.Valid && found
		}
		answered := awaited == core.NoID
		for e, err := range store.Read(ctx, session, line[0]) {
			if err != nil {
				return err
			}
			answers := !answered && e.Answers(awaited)
			if (answers || inLine(core.RefTo(e.ID)) || !e.Cause.Valid && inLine(e.Parent())) && !yield(e) {
				break
			}
			if answered = answered || answers; answered && e.ID >= id {
				break
			}
		}
		return nil
	})
}
