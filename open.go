package ohfw

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/stream"
)

// SessionConfig says which session to open.
type SessionConfig struct {
	// ID resumes that session, or creates it. Empty creates one with a new id.
	ID string
	// Workspace is the folder in which actions run. It defaults to the one that
	// the session had, then to [core] workspace_base, then to the working directory.
	Workspace string
}

// Session starts or resumes a session, as its only writer. Actions that an
// earlier host left open are answered interrupted; nothing runs by itself.
func (h *Host) Session(ctx context.Context, cfg SessionConfig) (*Session, error) {
	h.mu.Lock()
	if h.closed {
		h.mu.Unlock()
		return nil, errors.New("the host is closed")
	}
	h.opening.Add(1)
	ending := h.ending[cfg.ID]
	h.mu.Unlock()
	defer h.opening.Done()
	if ending != nil { // Its processes must be gone before the session has new ones.
		_ = ending.Close(ctx)
	}

	if cfg.ID == "" {
		cfg.ID = stream.NewID()
	}
	if cfg.Workspace != "" {
		if info, err := os.Stat(cfg.Workspace); err != nil || !info.IsDir() {
			return nil, fmt.Errorf("the workspace %s is not a folder", cfg.Workspace)
		}
	}
	log, err := stream.Open(ctx, stream.Config{
		Store: h.store, Session: cfg.ID, Secrets: &h.secrets, NoSync: !h.settings.Core.Sync, Logger: h.cfg.Logger,
	})
	if err != nil {
		return nil, err
	}
	s := &Session{host: h, stream: log}
	if err := s.start(ctx, cfg.Workspace); err != nil {
		return nil, errors.Join(err, s.Close(ctx))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sessions[cfg.ID] = s
	return s, nil
}

// Live returns the session with this id if the host has it open, and otherwise nil.
func (h *Host) Live(id string) *Session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sessions[id]
}

func (s *Session) start(ctx context.Context, workspace string) (err error) {
	h := s.host
	if s.workspace, err = s.settleWorkspace(ctx, workspace); err != nil {
		return err
	}
	if err := h.holdPins(s.workspace); err != nil {
		return err
	}
	if s.unlogged, err = stream.UnloggedSafeguards(ctx, h.store, s.ID()); err != nil {
		return err
	}
	if err := h.plugins.StartSession(s.stream, s.workspace); err != nil {
		return err
	}
	if h.cfg.OnSession != nil {
		if err := h.cfg.OnSession(s); err != nil {
			return err
		}
	}
	if s.dispatcher, err = h.registry.AttachGated(ctx, s.stream, s.workspace, s.CheckSafeguards); err != nil {
		return err
	}
	if h.settings.EventStream.Has(config.SubscriberAgent) {
		cfg := h.agent
		cfg.Workspace, cfg.Clip = s.workspace, h.sandbox.Output(s.ID()).Clip
		if s.controller, err = agent.Attach(ctx, s.stream, s.dispatcher, &h.registry, cfg); err != nil {
			return err
		}
	}
	if h.cfg.Approve != nil {
		return s.approveWith(h.cfg.Approve)
	}
	return nil
}

// settleWorkspace returns the session's workspace, and stores it if it is new.
func (s *Session) settleWorkspace(ctx context.Context, given string) (string, error) {
	stored, err := stream.Workspace(ctx, s.host.store, s.ID())
	if err != nil {
		return "", err
	}
	workspace, err := filepath.Abs(cmp.Or(given, stored, s.host.settings.Core.WorkspaceBase, "."))
	if err == nil && workspace != stored {
		err = stream.SetWorkspace(ctx, s.host.store, s.ID(), workspace)
	}
	return workspace, err
}
