package stream

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// Query selects events. Its zero value selects all.
type Query struct {
	From   int64 // the lowest id
	Before int64 // if positive, ids stay below it
	Kinds  []string
	Source core.Source
	Text   string // in the arguments, content or extras, in any letter case
	Limit  int    // if positive, the most events
}

// Match reports whether e is one that q selects, apart from the limit.
func (q Query) Match(e core.Event) bool {
	if e.ID < q.From || q.Before > 0 && e.ID >= q.Before || q.Source != "" && e.Source != q.Source ||
		len(q.Kinds) > 0 && !slices.Contains(q.Kinds, e.Kind()) {
		return false
	}
	if q.Text == "" {
		return true
	}
	want, found := strings.ToLower(q.Text), false
	look := func(text string) string {
		found = found || strings.Contains(strings.ToLower(text), want)
		return text
	}
	look(e.Content)
	e.Args.MapText(look)
	e.Extras.MapText(look)
	return found
}

// Search yields the first events that match q, in id order. It reads only from
// q.From until it has enough.
func Search(ctx context.Context, store Store, session string, q Query) iter.Seq2[core.Event, error] {
	return sequence(func(yield func(core.Event) bool) error {
		found := 0
		for e, err := range store.Read(ctx, session, q.From) {
			if err != nil {
				return err
			}
			if q.Match(e) {
				if found++; !yield(e) || found == q.Limit {
					break
				}
			}
			if q.Before > 0 && e.ID+1 >= q.Before {
				break
			}
		}
		return nil
	})
}

// Tail returns the last events that match q, in id order. It reads backwards
// until it has q.Limit of them.
func Tail(ctx context.Context, store Store, session string, q Query) ([]core.Event, error) {
	end, err := store.Len(ctx, session)
	if err != nil {
		return nil, err
	}
	if q.Before > 0 {
		end = min(end, q.Before)
	}
	var found []core.Event // newest first
	for size := int64(max(q.Limit, 1)); end > max(q.From, 0) && (q.Limit <= 0 || len(found) < q.Limit); size = min(2*size, 8192) {
		page := q
		page.From, page.Before, page.Limit = max(end-size, q.From, 0), end, 0
		start := len(found)
		for e, err := range Search(ctx, store, session, page) {
			if err != nil {
				return nil, err
			}
			found = append(found, e)
		}
		slices.Reverse(found[start:])
		end = page.From
	}
	if q.Limit > 0 {
		found = found[:min(len(found), q.Limit)]
	}
	slices.Reverse(found)
	return found, nil
}

// sequence turns a loop that may fail into a sequence whose error comes last.
func sequence(loop func(yield func(core.Event) bool) error) iter.Seq2[core.Event, error] {
	return func(yield func(core.Event, error) bool) {
		more := true
		if err := loop(func(e core.Event) bool { more = yield(e, nil); return more }); err != nil && more {
			yield(core.Event{}, err)
		}
	}
}
