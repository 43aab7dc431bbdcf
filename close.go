package ohfw

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/internal/atomicfile"
	"github.com/ohfw/ohfw/trajectory"
)

// Close closes the open sessions and ends every plugin and child process. It
// waits for subscribers and plugins until ctx ends, and for each at most
// shutdown_timeout.
func (h *Host) Close(ctx context.Context) error {
	h.mu.Lock()
	again := h.closed
	h.closed = true
	h.mu.Unlock()
	if again {
		return nil
	}
	h.opening.Wait()
	h.mu.Lock()
	sessions := slices.Collect(maps.Values(h.sessions))
	h.mu.Unlock()

	errs := make([]error, len(sessions))
	var wg sync.WaitGroup
	for i, s := range sessions {
		wg.Go(func() { errs[i] = s.Close(ctx) })
	}
	wg.Wait()
	if h.plugins != nil {
		ctx, cancel := h.shutdown(ctx)
		defer cancel()
		if err := h.plugins.Close(ctx); err != nil {
			h.cfg.Logger.Warn("a plugin did not close cleanly", "error", h.secrets.Hide(err.Error()))
		}
	}
	errs = append(errs, h.releasePins())
	for _, owned := range slices.Backward(h.owned) {
		errs = append(errs, owned.Close())
	}
	return errors.Join(errs...)
}

func (h *Host) shutdown(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, h.settings.EventStream.ShutdownTimeout)
}

// Close cancels the running actions, lets subscribers catch up for at most
// shutdown_timeout, and ends the session's processes. Actions that await
// approval go on waiting. The session can be resumed afterwards.
func (s *Session) Close(ctx context.Context) error {
	s.closing.Do(func() {
		h := s.host
		if s.approvals != nil {
			s.approvals.Cancel()
		}
		if s.controller != nil {
			s.controller.Close()
		}
		if s.dispatcher != nil {
			s.dispatcher.Close()
		}
		h.mu.Lock()
		h.ending[s.ID()] = s
		h.mu.Unlock()
		s.closeErr = s.release(ctx)
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.ending, s.ID())
		if h.sessions[s.ID()] == s {
			delete(h.sessions, s.ID())
		}
	})
	return s.closeErr
}

func (s *Session) release(ctx context.Context) error {
	h := s.host
	draining, cancel := h.shutdown(ctx)
	defer cancel()
	err := s.stream.Close(draining)
	ending, cancel := h.shutdown(ctx)
	defer cancel()
	h.plugins.EndSession(ending, s.ID())
	if warning := h.sandbox.EndSession(s.ID()); warning != "" {
		h.cfg.Logger.Warn(h.secrets.Hide(warning), "session", s.ID())
	}
	return errors.Join(err, s.saveTrajectory(context.WithoutCancel(ctx)))
}

// saveTrajectory exports the session to save_trajectory_path: a file if that
// ends in .json, and otherwise a folder.
func (s *Session) saveTrajectory(ctx context.Context) error {
	path := s.host.settings.Core.SaveTrajectoryPath
	if path == "" || s.dispatcher == nil {
		return nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() || err != nil && !strings.EqualFold(filepath.Ext(path), ".json") {
		path = filepath.Join(path, s.ID()+".json")
	}
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = atomicfile.WriteFunc(path, 0o600, func(file *os.File) error { return trajectory.Export(ctx, file, s.stream.Read(ctx, 0)) })
	}
	if err != nil {
		return fmt.Errorf("cannot save the trajectory: %w; check [core] save_trajectory_path", err)
	}
	return nil
}
