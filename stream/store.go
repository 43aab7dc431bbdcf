package stream

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
)

// FormatVersion is the version of stored sessions. A store refuses newer ones.
const FormatVersion = 1

// Errors that stores and streams wrap.
var (
	ErrNotFound = errors.New("not found")
	ErrLocked   = errors.New("the session is in use")
	ErrClosed   = errors.New("the session is closed")
	ErrWrite    = errors.New("cannot write the log")
	ErrAnswer   = errors.New("the answer is refused")
)

// Store keeps the logs of many sessions, and small values beside them. It is safe
// for concurrent use. Package storetest checks an implementation.
type Store interface {
	// Open makes the caller the session's only writer, creating the session if
	// need be, and passes each stored event to replay. If there is a writer
	// already, the error wraps ErrLocked and names it.
	Open(ctx context.Context, session string, replay func(core.Event)) (Log, error)
	// Read yields the stored events from an id on, without reading those before
	// it. An error comes last; it wraps ErrNotFound if there is no such session.
	Read(ctx context.Context, session string, from int64) iter.Seq2[core.Event, error]
	// Follow is like Read, but waits for further events until ctx ends.
	Follow(ctx context.Context, session string, from int64) iter.Seq2[core.Event, error]
	// Len returns the number of stored events, without reading them all.
	Len(ctx context.Context, session string) (int64, error)
	// Sessions lists the sessions by id.
	Sessions(ctx context.Context) ([]Info, error)
	// Delete removes a session that has no writer, with its buckets.
	Delete(ctx context.Context, session string) error
	// Bucket returns a named set of values that belongs to a session, or to the
	// whole store if session is empty. The name must pass CheckName.
	Bucket(session, name string) Bucket
	// Close releases the store, once its logs are closed.
	Close() error
}

// Log is the writing end of one session. Sync may overlap Append.
type Log interface {
	// Append stores the next event: one line of JSON with its newline. The
	// event then survives the process. Append does not keep line.
	Append(line []byte) error
	// Sync makes earlier events survive the machine. It fails if the caller
	// is no longer the session's writer.
	Sync() error
	Close() error
}

// Lease is a [Log] that another writer can take over.
type Lease interface {
	Log
	// Lost yields the reason once the caller is no longer the writer.
	Lost() <-chan error
	// Check fails if the caller is no longer the writer. [Stream.Sync] calls it
	// whenever it does not call Sync.
	Check() error
}

// Bucket is a durable map. Keys are any text.
type Bucket interface {
	// Get returns a key's value, or an error that wraps ErrNotFound.
	Get(ctx context.Context, key string) ([]byte, error)
	// Put replaces a key's value atomically.
	Put(ctx context.Context, key string, value []byte) error
	// Delete removes a key, if it is there.
	Delete(ctx context.Context, key string) error
	// List returns every key with the size of its value.
	List(ctx context.Context) (map[string]int64, error)
}

// Info summarises a stored session.
type Info struct {
	ID      string    `json:"id"`
	Events  int64     `json:"events"`
	Updated time.Time `json:"updated,omitzero"`
	// Problem says why the session cannot be read, if so.
	Problem string `json:"problem,omitempty"`
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_]([A-Za-z0-9._-]*[A-Za-z0-9_-])?$`)

// CheckName reports whether name may be a session's id or a bucket's name.
func CheckName(name string) error {
	if len(name) > 128 || !validName.MatchString(name) {
		return fmt.Errorf("%.140q is not a valid name: use up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit", name)
	}
	return nil
}

// NewID returns an id for a new session, which starts with the time in UTC.
func NewID() string {
	return time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:8])
}

func noSession(session string) error { return fmt.Errorf("session %q: %w", session, ErrNotFound) }

func noKey(key string) error { return fmt.Errorf("key %q: %w", key, ErrNotFound) }

// describe returns a session's Info, from its last event.
func describe(ctx context.Context, store Store, session string) Info {
	info := Info{ID: session}
	last, err := Tail(ctx, store, session, Query{Limit: 1})
	if err != nil {
		info.Problem = err.Error()
	} else if len(last) > 0 {
		info.Events, info.Updated = last[0].ID+1, last[0].Time
	}
	return info
}
