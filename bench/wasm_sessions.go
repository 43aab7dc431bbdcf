package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/stream"
)

const openSessions = 1_000

func init() {
	register(row{
		name: "wasm-sessions", order: 85, per: "session", goal: 0.5,
		ours: guardedSessions(plugins.WASM), peerName: "the same guard as a process plugin", peer: guardedSessions(plugins.Process),
	})
}

// guardedSessions times the second action in each of many sessions, all at once.
func guardedSessions(runtime plugins.Runtime) side {
	return func(ctx context.Context, dir string) (float64, error) {
		shared := filepath.Dir(dir)
		folder, err := guardFolder(ctx, shared, runtime)
		if err != nil {
			return 0, err
		}
		settings := config.Default()
		settings.Home = filepath.Join(shared, "home") // for the compiled module
		settings.Secrets = map[string]string{"SECRET": secret}
		host, err := ohfw.Open(ctx, ohfw.Config{Settings: &settings, Store: stream.NewMemoryStore(), Builtins: []string{"think"}, PluginDirs: []string{folder}})
		if err != nil {
			return 0, err
		}
		defer host.Close(ctx)
		sessions := make([]*ohfw.Session, openSessions)
		for i := range sessions {
			sessions[i], err = host.Session(ctx, ohfw.SessionConfig{Workspace: dir})
			if err != nil {
				return 0, err
			}
		}
		if err := thinkInEach(ctx, sessions); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := thinkInEach(ctx, sessions); err != nil {
			return 0, err
		}
		micros := since(start, openSessions)

		_, err = sessions[0].Do(ctx, core.KindThink, thinkArgs{Thought: "something forbidden"})
		if !errors.Is(err, core.ErrDenied) {
			return 0, fmt.Errorf("the guard did not deny: %w", err)
		}
		return micros, nil
	}
}

func thinkInEach(ctx context.Context, sessions []*ohfw.Session) error {
	var all errgroup.Group
	for _, s := range sessions {
		all.Go(func() error {
			_, err := s.Do(ctx, core.KindThink, thinkArgs{Thought: thought})
			return err
		})
	}
	return all.Wait()
}

// guardFolder builds the guard for a runtime unless it is there, and returns its folder.
func guardFolder(ctx context.Context, parent string, runtime plugins.Runtime) (string, error) {
	folder := filepath.Join(parent, string(runtime))
	entry := filepath.Join(folder, "entry")
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", entry, "./guard")
	if runtime == plugins.WASM {
		cmd = goGuestBuild(ctx, entry, "./guard")
	}
	if err := buildGuest(cmd, entry); err != nil {
		return "", err
	}
	manifest := fmt.Sprintf("name = 'guard'\nversion = '1'\napi = 1\nruntime = %q\nentry = 'entry'\n", runtime)
	return folder, os.WriteFile(filepath.Join(folder, "plugin.toml"), []byte(manifest), 0o600)
}
