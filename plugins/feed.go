package plugins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

const (
	maxBatch      = 256
	maxBatchBytes = 1 << 20                // or else one event
	slowBatch     = 250 * time.Millisecond // a call that is cut short is made again whole, so calls stay short
	maxAttempts   = 3                      // at one event
	firstRetry    = 100 * time.Millisecond
	lastRetry     = 30 * time.Second
)

type feedKey struct{ plugin, subscriber string }

// feed carries one session's events to one of a plugin's subscribers.
type feed struct {
	wire.Role
	plugin       *plugin
	session      *session
	subscription *stream.Subscription
	batch        int // how many events to send at once
}

// attach makes the session's subscriptions for p match its current version.
// Those that already do are left running.
func (s *session) attach(p *plugin) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	roles := p.version().Roles.Subscribers
	for key, f := range s.feeds {
		same := func(role wire.Role) bool { return role.Name == f.Name && slices.Equal(role.Kinds, f.Kinds) }
		if f.plugin == p && !slices.ContainsFunc(roles, same) {
			f.subscription.Cancel()
			delete(s.feeds, key)
		}
	}
	for _, role := range roles {
		key := feedKey{p.name, role.Name}
		if s.ended || s.feeds[key] != nil || s.stream.Context().Err() != nil {
			continue
		}
		f := &feed{Role: role, plugin: p, session: s, batch: 1}
		// Copied events happened in another session, where subscribers have acted on them.
		from, err := stream.Copied(p.manager.life, s.stream.Store(), s.stream.Session())
		if err == nil {
			f.subscription, err = s.stream.Subscribe(stream.Subscriber{
				ID: "plugin:" + p.name, Callback: role.Name, Filter: stream.Filter{From: from, Kinds: role.Kinds}, Durable: true, To: f,
			})
		}
		if err != nil {
			return fmt.Errorf("plugin %q: %w", p.name, err)
		}
		s.feeds[key] = f
	}
	return nil
}

// CatchUp waits until the subscribers that may publish have handled the events
// that are in a session's log now, so that what they publish is there too.
func (m *Manager) CatchUp(ctx context.Context, session string) error {
	s := m.session(session)
	if s == nil {
		return nil
	}
	s.mu.Lock()
	feeds := slices.Collect(maps.Values(s.feeds))
	s.mu.Unlock()
	for _, f := range feeds {
		if !f.plugin.publishes() {
			continue
		}
		if err := f.subscription.CatchUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *plugin) publishes() bool {
	return p.trusted() || len(p.granted.Manifest.Permissions.Publish) > 0
}

func (s *session) detach() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	for _, f := range s.feeds {
		f.subscription.Cancel()
	}
}

func (f *feed) Receive(ctx context.Context, e core.Event) error {
	_, err := f.ReceiveBatch(ctx, []core.Event{e})
	return err
}

// ReceiveBatch returns once some events are handled or, after failing again and
// again, the first is passed. It passes none while the plugin cannot run at all.
func (f *feed) ReceiveBatch(ctx context.Context, events []core.Event) (int, error) {
	for attempts, pause, warned := 0, firstRetry, false; ; {
		batch := f.next(events)
		done, blame, err := f.send(ctx, batch)
		if done > 0 || ctx.Err() != nil {
			return done, nil
		}
		if f.session.stream.Context().Err() != nil {
			// With the log failed, the plugin's services fail too. Its events wait for the session to resume.
			f.session.mu.Lock()
			defer f.session.mu.Unlock()
			f.subscription.Cancel()
			return 0, nil
		}
		if !blame {
			// Which event was at fault is unknown, so go one at a time. And if even
			// an empty batch fails, it was none of them.
			f.batch = 1
			if _, _, down := f.send(ctx, nil); down == nil {
				blame = len(batch) == 1
			} else if !warned && ctx.Err() == nil {
				warned = true
				f.plugin.out.log.Warn("a subscriber cannot run; its events wait for it", "session", f.session.stream.Session(),
					"subscriber", f.Name, "error", plain.Line(f.plugin.out.hide(down.Error()), maxLine))
			}
		}
		if blame {
			if attempts++; attempts == maxAttempts {
				err = fmt.Errorf("passed event %d after %d attempts: %s", events[0].ID, attempts, plain.Line(f.plugin.out.hide(err.Error()), maxLine))
				_ = f.plugin.failed(err)
				return 1, err
			}
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, lastRetry)
		case <-ctx.Done():
			return 0, nil
		}
	}
}

// next returns the events to send in one call. They all stem from plugins, or none does.
func (f *feed) next(events []core.Event) []core.Event {
	n, size, first := 1, events[0].Size(), f.derived(&events[0])
	for ; n < min(len(events), f.batch) && f.derived(&events[n]) == first; n++ {
		if size += events[n].Size(); size > maxBatchBytes {
			break
		}
	}
	return events[:n]
}

// derived reports whether e stems from plugins, if that matters to this one.
func (f *feed) derived(e *core.Event) bool {
	return f.plugin.publishes() && f.session.lineage.derived(e)
}

// send makes one call and returns how many events were handled. With an error,
// blame says that the plugin named the next event as its cause.
func (f *feed) send(ctx context.Context, events []core.Event) (done int, blame bool, err error) {
	p, s := f.plugin, f.session
	if err := p.prepare(ctx); err != nil {
		return 0, false, err
	}
	c := &call{session: s.stream.Session(), workspace: s.workspace, events: len(events)}
	c.derived = len(events) == 0 || f.derived(&events[0])
	request := wire.Request(wire.OpEvents, f.Name, c.session, c.workspace)
	var text []byte
	for i := range events {
		text = events[i].AppendJSON(text[:0])
		request = append(request, string(text))
	}
	timeout := cmp.Or(p.version().Manifest.Limits.Timeout, registry.DefaultTimeout)
	ctx, cancel := overtime{"handle its events", timeout, !p.trusted()}.bound(ctx)
	defer cancel()
	began := time.Now()
	reply, err := p.call(ctx, c, request)
	if err != nil {
		return 0, false, err
	}
	switch done, err = strconv.Atoi(wire.Field(reply, 0)); {
	case err != nil || done < 0 || done > len(events):
		return 0, false, errors.New("its reply does not say how many events it handled")
	case done < len(events):
		return done, true, errors.New(cmp.Or(wire.Field(reply, 1), "it gave no reason"))
	case time.Since(began) > min(slowBatch, timeout/4):
		f.batch = max(f.batch/2, 1)
	case done == f.batch:
		f.batch = min(2*f.batch, maxBatch)
	}
	return done, false, nil
}
