// Package memory tells an agent about its workspace: the instructions in
// AGENTS.md and its kin, microagents that words in a message call up, and skills
// that the model reads on demand. All of it is text; nothing here runs anything.
// docs/memory.md describes the files.
package memory

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/registry"
)

// Config says where skills are, beside those in each session's workspace.
type Config struct {
	// Dirs are the user's folders of skills; missing ones are skipped. Links in
	// them are followed. Of two skills with one name, the workspace's counts, and
	// then the one in the earlier folder.
	Dirs []string
	// Disabled names skills and instruction files to leave out, in any letter case.
	Disabled []string
	// Secrets names the variables that hold secrets in the agent's commands.
	Secrets []string
	// Events reads an open session's log from an id on, to learn which instructions
	// it has had and which skills the user called up. Without it, a restart forgets both.
	Events func(ctx context.Context, session string, from int64) iter.Seq2[core.Event, error]
	// Logger hears once of each file that cannot be used. Nil means slog's default.
	Logger *slog.Logger
}

// UserDirs returns the usual [Config.Dirs] for OHFW_HOME and the user's home
// folder. Either may be empty.
func UserDirs(ohfwHome, userHome string) []string {
	var dirs []string
	if ohfwHome != "" {
		dirs = append(dirs, filepath.Join(ohfwHome, "skills"))
	}
	if userHome != "" {
		for _, dir := range sharedDirs {
			dirs = append(dirs, filepath.Join(userHome, dir))
		}
	}
	return dirs
}

const recallSchema = `{"type":"object","required":["recall_type"],"additionalProperties":false,"properties":{` +
	`"recall_type":{"type":"string","enum":["workspace_context","knowledge"]},"query":{"type":"string"}}}`

// Plugin returns the built-in plugin "memory". It handles recall, which models
// are not offered, and invoke_skill, which they are while there are skills to
// read. Files are read on first use, and again when they have changed.
func Plugin(cfg Config) registry.Plugin {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	m := &memory{Config: cfg, briefings: map[string]*briefing{}}
	schema, _ := sdk.Schema[core.SkillArgs]() // a struct of strings and numbers has one
	invoke := sdk.Handle(core.KindInvokeSkill, invokeDescription, m.invoke)
	tools := []core.Tool{{Description: invokeDescription, Schema: schema}}
	return registry.Plugin{Name: "memory", Builtin: true, Handlers: []registry.Handler{{
		Spec:    core.Spec{Kind: core.KindRecall, Description: "Look up what the workspace and its skills say about a message.", Schema: recallSchema},
		Handler: core.HandlerFunc(m.recall),
		Hidden:  true,
	}, {
		Spec: core.Spec{Kind: core.KindInvokeSkill, Description: invokeDescription, Schema: schema},
		Handler: core.HandlerFunc(func(ctx context.Context, call *core.Call) (core.Result, error) {
			return invoke.Func(ctx, &sdk.Call{Call: *call})
		}),
		ListTools: func(ctx context.Context, call *core.Call) ([]core.Tool, error) {
			lib, err := m.library(ctx, call.Workspace, false)
			if err != nil || !lib.onDemand {
				return nil, err
			}
			return tools, nil
		},
	}}}
}

// maxShelves bounds how many workspaces' files are kept parsed.
const maxShelves = 32

type memory struct {
	Config
	mu        sync.Mutex
	shelves   []*shelf             // the most recently used is last
	briefings map[string]*briefing // by session
}

// shelf holds a workspace's library as it was last read.
type shelf struct {
	workspace string
	mu        sync.Mutex
	library   *library
}

func (m *memory) shelf(workspace string) *shelf {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &shelf{workspace: workspace}
	if i := slices.IndexFunc(m.shelves, func(s *shelf) bool { return s.workspace == workspace }); i >= 0 {
		s = m.shelves[i]
		m.shelves = slices.Delete(m.shelves, i, i+1)
	} else if len(m.shelves) == maxShelves {
		m.shelves = slices.Delete(m.shelves, 0, 1)
	}
	m.shelves = append(m.shelves, s)
	return s
}

// library returns a workspace's library: if fresh, as the files are now.
func (m *memory) library(ctx context.Context, workspace string, fresh bool) (*library, error) {
	s := m.shelf(workspace)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.library != nil && !fresh {
		return s.library, nil
	}
	old := cmp.Or(s.library, &library{})
	lib := load(ctx, &m.Config, workspace, old)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for _, p := range lib.problems {
		if !slices.Contains(old.problems, p) {
			outcome := "was left out"
			if p.loaded {
				outcome = "is not fully used"
			}
			m.Logger.Warn("a skill or instruction file "+outcome, "file", p.file, "problem", p.cause)
		}
	}
	s.library = lib
	return lib, nil
}
