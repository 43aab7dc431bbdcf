package stream

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/ohfw/ohfw/internal/safeguard"
)

// SessionBucket is the bucket in which a host keeps what it knows of a session beside its events.
const SessionBucket = "session"

// UnfinishedKey is in the [SessionBucket] of a session for as long as its events
// are being copied in, so that a copy that was cut short is not taken for whole.
const UnfinishedKey = "unfinished"

const workspaceKey, copiedKey = "workspace", "copied"

// ErrUnfinished is wrapped by the error for a session that has the [UnfinishedKey].
var ErrUnfinished = errors.New("its import or fork has not finished; if that was cut short, run it again")

// CheckWhole fails with [ErrUnfinished] if a session is not whole.
func CheckWhole(ctx context.Context, store Store, session string) error {
	switch _, err := store.Bucket(session, SessionBucket).Get(ctx, UnfinishedKey); {
	case err == nil:
		return fmt.Errorf("session %q: %w", session, ErrUnfinished)
	case !errors.Is(err, ErrNotFound):
		return err
	}
	return nil
}

// Copied returns how many of a session's events a fork or an import put there.
func Copied(ctx context.Context, store Store, session string) (int64, error) {
	n, err := store.Bucket(session, SessionBucket).Get(ctx, copiedKey)
	if errors.Is(err, ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return strconv.ParseInt(string(n), 10, 64)
}

// SetCopied records the number that [Copied] returns.
func SetCopied(ctx context.Context, store Store, session string, n int64) error {
	return store.Bucket(session, SessionBucket).Put(ctx, copiedKey, strconv.AppendInt(nil, n, 10))
}

// UnloggedSafeguards returns the safeguards that ohfw 0.1 kept beside a session's
// log. They hold until that log speaks of safeguards; see [core.Safeguards].
func UnloggedSafeguards(ctx context.Context, store Store, session string) ([]string, error) {
	value, err := store.Bucket(session, SessionBucket).Get(ctx, safeguard.BucketKey)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return safeguard.FromBucket(value), err
}

// Workspace returns the folder in which a session last ran, or "" if it never has.
func Workspace(ctx context.Context, store Store, session string) (string, error) {
	path, err := store.Bucket(session, SessionBucket).Get(ctx, workspaceKey)
	if errors.Is(err, ErrNotFound) {
		return "", nil
	}
	return string(path), err
}

// SetWorkspace records the folder in which a session runs.
func SetWorkspace(ctx context.Context, store Store, session, path string) error {
	return store.Bucket(session, SessionBucket).Put(ctx, workspaceKey, []byte(path))
}
