package trajectory

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"strconv"

	"github.com/ohfw/ohfw/stream"
)

// ImportConfig says what to import, and where to.
type ImportConfig struct {
	Store stream.Store
	// Path is a trajectory, an evaluation file, the folder of a V0 session or a
	// V1 conversation, a file of events, or an ohfw log. "-" is standard input.
	Path string
	// Session is the new session's id. Several conversations become Session-1,
	// Session-2 and so on.
	Session string
	// Secrets are masked as a stream would mask them.
	Secrets *stream.Secrets
}

// Imported describes a session that [Import] made.
type Imported struct {
	Session string `json:"session"`
	Name    string `json:"name,omitempty"` // the instance's id in an evaluation file
	Events  int64  `json:"events"`
	// Paired counts answers that had no cause, Interrupted the actions that were
	// left open, and Detached the observations whose cause was no open action of theirs.
	Paired      int `json:"paired"`
	Interrupted int `json:"interrupted"`
	Detached    int `json:"detached"`
}

// Import makes a session of each conversation at a path. Events are numbered
// from 0, and every action is answered, so that none runs or awaits approval when
// the session goes on. The log's safeguards hold, even those that it dropped.
// What is changed is kept in fields named original_*.
//
// A failure makes no session, and one that exists is never touched. A kill leaves the
// session that was being written failing [stream.CheckWhole]. The same Import then
// replaces that one, and keeps those that it had finished.
func Import(ctx context.Context, cfg ImportConfig) (made []Imported, err error) {
	if err := stream.CheckName(cfg.Session); err != nil {
		return nil, err
	}
	src, err := openSource(ctx, cfg.Path)
	if err != nil {
		return nil, err
	}
	defer src.close()
	plans, err := survey(ctx, src)
	if err != nil {
		return nil, err
	}
	kept, err := assignSessions(ctx, cfg, plans)
	if err != nil {
		return nil, err
	}

	var current *importer
	finish := func(failure error) error {
		if m := current; m != nil {
			if current = nil; failure == nil {
				failure = m.closeActions(m.ledger.waiting())
			}
			if failure = m.out.finish(ctx, failure); failure == nil {
				m.Events = m.out.next
				made = append(made, m.Imported)
			}
		}
		return failure
	}
	conversation := -1
	err = finish(src.entries(ctx, func(e *entry) (err error) {
		if e.conversation != conversation {
			if err := finish(nil); err != nil {
				return err
			}
			if conversation = e.conversation; len(made) == len(plans) {
				return e.place.errorf("the file changed while it was read; import it again")
			}
			p, out := plans[len(made)], new(writer)
			if len(made) >= kept {
				if out, err = create(ctx, cfg.Store, p.session, p.values); err != nil {
					return err
				}
			}
			current = &importer{Imported: Imported{Session: p.session, Name: src.names[conversation]}, out: out, ledger: newLedger(p.fates), secrets: cfg.Secrets}
		}
		return current.add(e)
	}))
	if err != nil {
		for _, m := range made[min(kept, len(made)):] {
			err = errors.Join(err, cfg.Store.Delete(context.WithoutCancel(ctx), m.Session))
		}
		return nil, err
	}
	return made, nil
}

// plan is what is known of a conversation before it is written.
type plan struct {
	fates   []status // what becomes of each event
	digest  hash.Hash
	session string
	values  map[string][]byte // for the session's own bucket
}

// survey reads all of a source, and returns a plan for each conversation.
func survey(ctx context.Context, src *source) (plans []*plan, err error) {
	var l *ledger
	var text []byte
	conversation := -1
	err = src.entries(ctx, func(e *entry) error {
		if e.conversation != conversation {
			conversation, l, plans = e.conversation, newLedger(nil), append(plans, &plan{digest: sha256.New()})
		}
		l.add(e)
		p := plans[len(plans)-1]
		p.fates, text = l.statuses, append(text[:0], e.text...)
		p.digest.Write(text)
		return nil
	})
	if err == nil && len(plans) == 0 {
		err = src.empty()
	}
	return plans, err
}

// digestKey holds the digest of a session's conversation, if that was one of several.
const digestKey = "imported"

// assignSessions gives each plan a vacant id, and returns how many of the first ones
// need none, because an import that was killed has made them.
func assignSessions(ctx context.Context, cfg ImportConfig, plans []*plan) (kept int, err error) {
	for i, p := range plans {
		if p.session = cfg.Session; len(plans) > 1 {
			p.session += "-" + strconv.Itoa(i+1)
			p.values = map[string][]byte{digestKey: p.digest.Sum(nil)}
		}
		if err = vacant(ctx, cfg.Store, p.session); errors.Is(err, ErrExists) && i == kept && p.values != nil {
			if digest, _ := cfg.Store.Bucket(p.session, stream.SessionBucket).Get(ctx, digestKey); bytes.Equal(digest, p.values[digestKey]) {
				kept, err = kept+1, nil
			}
		}
		if err != nil {
			return 0, err
		}
	}
	if kept == len(plans) {
		return 0, taken(plans[0].session)
	}
	return kept, nil
}
