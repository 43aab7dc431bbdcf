package trajectory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/safeguard"
	"github.com/ohfw/ohfw/stream"
)

// ErrForkPoint is wrapped by the error for an event at which a session cannot be forked.
var ErrForkPoint = errors.New("cannot fork there")

// Fork makes the session to from the events of from up to and including at.
// No action may be open at that point; the error then names the nearest points
// that will do. The fork has the safeguards of that point, the same workspace, whose
// files are not rewound, and none of the plugins' stored values. A failure leaves no
// session behind; a kill leaves one that fails [stream.CheckWhole], which a new Fork replaces.
func Fork(ctx context.Context, store stream.Store, from, to string, at int64) error {
	if err := cmp.Or(stream.CheckName(from), vacant(ctx, store, to)); err != nil {
		return err
	}
	if err := stream.CheckWhole(ctx, store, from); err != nil {
		return err
	}
	if err := checkForkPoint(ctx, store, from, at); err != nil {
		return err
	}
	values, err := sessionValues(ctx, store, from)
	if err != nil {
		return err
	}
	if latest, unlogged := values[safeguard.BucketKey]; unlogged {
		guards, err := guardsOfTask(ctx, store, from, at)
		if err != nil {
			return err
		}
		values[safeguard.BucketKey] = safeguard.AddGuards(latest, guards)
	}
	w, err := create(ctx, store, to, values)
	if err != nil {
		return err
	}
	return w.finish(ctx, func() error {
		for e, err := range stream.Search(ctx, store, from, stream.Query{Before: at + 1}) {
			if err == nil {
				err = w.write(e)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}())
}

// sessionValues returns what the host keeps beside a session's log.
func sessionValues(ctx context.Context, store stream.Store, session string) (map[string][]byte, error) {
	bucket, values := store.Bucket(session, stream.SessionBucket), map[string][]byte{}
	keys, err := bucket.List(ctx)
	for key := range keys {
		if err == nil && key != digestKey {
			values[key], err = bucket.Get(ctx, key)
		}
	}
	return values, err
}

// guardsOfTask names the guards that gave a verdict in the task to which an event belongs.
// Where only the latest task's safeguards were kept, that is all that is known of an earlier one's.
func guardsOfTask(ctx context.Context, store stream.Store, session string, at int64) ([]string, error) {
	guards := map[string]bool{}
	for e, err := range stream.Search(ctx, store, session, stream.Query{Kinds: []string{core.KindMessage, core.KindGuardVerdict}}) {
		if err != nil {
			break // checkForkPoint has read up to the point, so the damage is past it.
		}
		newTask := e.Action == core.KindMessage && e.Source == core.SourceUser
		if newTask && e.ID > at {
			break
		}
		if newTask {
			clear(guards)
		} else if e.Observation == core.KindGuardVerdict {
			for name := range strings.SplitSeq(e.Extras.String("guard"), ", ") {
				guards[name] = true
			}
		}
	}
	return slices.Collect(maps.Keys(guards)), ctx.Err()
}

func checkForkPoint(ctx context.Context, store stream.Store, session string, at int64) error {
	open := map[int64]bool{}
	last, before, after, blocker := core.NoID, core.NoID, core.NoID, at
	for e, err := range store.Read(ctx, session, 0) {
		if err != nil && last >= at && at >= 0 {
			break // Damage past the point only hides a later suggestion.
		} else if err != nil {
			return err
		}
		if last = e.ID; e.NeedsAnswer() {
			open[e.ID] = true
		} else if e.Action == "" && e.Cause.Valid {
			delete(open, e.Cause.ID)
		}
		if e.ID == at {
			for id := range open {
				blocker = min(blocker, id)
			}
		}
		if len(open) == 0 && (e.ID < at || at < 0) {
			before = e.ID
		} else if len(open) == 0 {
			after = e.ID
			break
		}
	}
	switch {
	case last < 0:
		return fmt.Errorf("%w: session %q has no events", ErrForkPoint, session)
	case at < 0 || at > last:
		return fmt.Errorf("%w: session %q has the events 0 to %d, and no event %d", ErrForkPoint, session, last, at)
	case after == at:
		return nil
	}
	var nearest []string
	for _, id := range []int64{before, after} {
		if id >= 0 {
			nearest = append(nearest, strconv.FormatInt(id, 10))
		}
	}
	remedy := "resume the session, and approve or reject the action if it is held"
	if len(nearest) > 0 {
		remedy = "the nearest valid point is " + strings.Join(nearest, " or ")
	}
	return fmt.Errorf("%w: at event %d, action %d has no answer yet; %s", ErrForkPoint, at, blocker, remedy)
}
