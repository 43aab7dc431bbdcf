package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

const (
	folderKey          = "folder" // in stream.SessionBucket
	verbAdopt          = "adopt"  // to every node: open this session if you have its workspace
	codeOtherWorkspace = "workspace_elsewhere"
)

// A folder tells a workspace from another machine's at the same path.
type folder struct {
	Path  string `json:"path"`
	Mark  string `json:"mark,omitempty"` // random, and kept in an extended attribute
	Inode uint64 `json:"inode,omitempty"`
	// Session is the one that ran there. A fork starts with its origin's record.
	Session string `json:"session"`
}

// is goes by the inode where there are no attributes, as on NFS before 4.2, whose clients agree on inodes.
func (f folder) is(other folder) bool {
	if f.Mark != "" && other.Mark != "" {
		return f.Mark == other.Mark
	}
	return f.Inode == other.Inode
}

// A place says what this node has at the path of a session's workspace.
type place int

const (
	present place = iota
	absent
	different
)

// folders returns the folder in which a session has run, if one is recorded, and
// the one that is here. The place is present for a session that has never run.
func (s *Server) folders(ctx context.Context, id string) (recorded, here folder, p place, err error) {
	path, err := stream.Workspace(ctx, s.store, id)
	if err != nil || path == "" {
		return recorded, here, present, err
	}
	info, statErr := os.Stat(path)
	if statErr != nil || !info.IsDir() {
		return recorded, here, absent, nil
	}
	here = identify(path, info)
	text, err := s.store.Bucket(id, stream.SessionBucket).Get(ctx, folderKey)
	if errors.Is(err, stream.ErrNotFound) {
		return recorded, here, present, nil
	} else if err == nil {
		err = json.Unmarshal(text, &recorded)
	}
	if recorded.Path == path && !recorded.is(here) {
		p = different
	}
	return recorded, here, p, err
}

// settleWorkspace returns the place of a session that this node has opened, and
// records its folder. A new fork, or a session that has used no files, takes the folder here.
func (s *Server) settleWorkspace(session *ohfw.Session) (place, error) {
	ctx := session.Stream().Context()
	recorded, here, p, err := s.folders(ctx, session.ID())
	here.Session = session.ID()
	own := recorded.Session == here.Session && recorded.Path == here.Path
	if err != nil || p == absent || p == present && own {
		return p, err
	}
	if p == different && own {
		for _, err := range stream.Search(ctx, s.store, session.ID(), stream.Query{Kinds: s.fileKinds(), Limit: 1}) {
			return different, err
		}
	}
	return present, s.store.Bucket(session.ID(), stream.SessionBucket).Put(ctx, folderKey, []byte(core.ObjectOf(here)))
}

// fileKinds returns the kinds of action that work in a workspace.
func (s *Server) fileKinds() []string {
	kinds := []string{core.KindRun, core.KindRunIPython, core.KindRead, core.KindWrite, core.KindEdit}
	for _, p := range s.host.Plugins().Plugins() {
		if len(p.Permissions.Read)+len(p.Permissions.Write) > 0 {
			kinds = append(kinds, p.Handles...)
		}
	}
	return kinds
}

func otherWorkspace(session *ohfw.Session) error {
	return failf(http.StatusConflict, codeOtherWorkspace, "session %q has worked in another folder than this node's %s, and no running node has that one; "+
		"start a node that has it, or fork the session to go on in this node's folder", session.ID(), session.Workspace())
}

// refer reports whether this node lacks a session's workspace, and one that has it has opened the session.
func (s *Server) refer(ctx context.Context, id string) bool {
	_, _, p, err := s.folders(ctx, id)
	return err == nil && p != present && s.cluster.AskAny(ctx, id, []byte(core.ObjectOf(order{Verb: verbAdopt})))
}

// volunteer opens a session that another node refers, if its workspace is here.
func (s *Server) volunteer(ctx context.Context, id string) error {
	if _, _, p, err := s.folders(ctx, id); err != nil || p != present {
		return natsstore.ErrNoOwner
	}
	if err := s.open(ctx, id); !elsewhere(err) {
		return err
	}
	return nil
}
