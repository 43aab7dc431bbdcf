package stream

import (
	"context"
	"errors"
)

// SessionBucket is the bucket in which a host keeps what it knows of a session beside its events.
const SessionBucket = "session"

const workspaceKey = "workspace"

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
