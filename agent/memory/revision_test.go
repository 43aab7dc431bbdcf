package memory_test

import (
	"context"
	"errors"
	"iter"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/agent/memory"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func TestChangedInstructionsReachASession(t *testing.T) {
	for _, withLog := range []bool{true, false} {
		s, store := &session{t: t, workspace: t.TempDir()}, stream.NewMemoryStore()
		stop := func() {}
		restart := func() {
			stop()
			events, err := stream.Open(t.Context(), stream.Config{Store: store, Session: "s"})
			must(t, err)
			var cfg memory.Config
			if withLog {
				cfg.Events = func(ctx context.Context, _ string, from int64) iter.Seq2[core.Event, error] {
					return events.Read(ctx, from)
				}
			}
			var kinds registry.Registry
			must(t, kinds.Add(memory.Plugin(cfg)))
			s.dispatcher, err = kinds.Attach(t.Context(), events, s.workspace)
			must(t, err)
			stop = func() { s.dispatcher.Close(); _ = events.Close(context.Background()) }
		}
		next := func(want string) string {
			t.Helper()
			got := s.knowledge("go on")
			if !strings.Contains(got, want) || want == "" && got != "" {
				t.Errorf("with the log %v: got %q, want %q", withLog, got, want)
			}
			return got
		}
		edit := func(text string) { write(t, s.workspace, "AGENTS.md", text) }

		restart()
		edit("Use tabs.")
		s.context()
		next("")
		edit("Use spaces.")
		earlier := next("Use spaces.")
		next("")
		edit("")
		next("removed")
		edit("Use spaces.")
		if next("Use spaces.") == earlier {
			t.Error("an agent would drop this revision as a repeat")
		}
		if restart(); withLog {
			next("")
		}
		edit("Use both.")
		restart()
		next("Use both.")
		next("")
		stop()
	}
}

func TestAnUnquotedColonIsText(t *testing.T) {
	s := newSession(t, memory.Config{})
	write(t, s.user, "release/SKILL.md", "---\ndescription: Cut a release. Use when: it's asked\ntriggers: [ship]\n---\nTag it.",
		"torn/SKILL.md", "---\ndescription: [\n---\nNever read.")
	if got := s.context(); !strings.Contains(got, "- release: Cut a release. Use when: it's asked") || !strings.Contains(s.knowledge("ship"), "Tag it.") {
		t.Errorf("the context is %q", got)
	}
	if log := s.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "was left out") {
		t.Errorf("the log is %q", log)
	}
}

func TestASkillThatTheUserCalledUpCanBeRead(t *testing.T) {
	store := stream.NewMemoryStore()
	for _, cfg := range []memory.Config{{}, {Events: store.Read}} {
		s := newSession(t, cfg)
		write(t, s.user, "release/SKILL.md", "---\ndisable-model-invocation: true\n---\nFollow the list.", "release/list.md", "Tag it.")
		file := core.SkillArgs{Name: "release", File: "list.md"}
		callUp := func() { check(t, s.knowledge("/release"), "invoke_skill") }
		if cfg.Events != nil { // The log is enough, as after a restart.
			events, err := stream.Open(t.Context(), stream.Config{Store: store, Session: "s"})
			must(t, err)
			defer events.Close(context.Background())
			say := func(source core.Source) {
				_, err := events.Append(core.NewAction(source, core.KindMessage, core.MessageArgs{Content: "/Release now"}))
				must(t, errors.Join(err, events.Sync()))
			}
			say(core.SourceAgent)
			callUp = func() { say(core.SourceUser) }
		}
		delegated := func() string { // A sub-agent's task is the model's words.
			recall := core.NewAction(core.SourceUser, core.KindRecall, core.RecallArgs{Type: core.RecallKnowledge, Query: "/release"})
			recall.Agent = "helper"
			answer, err := s.dispatcher.Do(t.Context(), recall)
			must(t, err)
			return answer.Content
		}
		if got := delegated(); got != "" {
			t.Errorf("the model called up %q", got)
		}
		check(t, s.invoke(file), "Only the user")
		callUp()
		check(t, delegated(), "Follow the list.")
		check(t, s.tools(), "invoke_skill")
		check(t, s.invoke(file), "Tag it.")
	}
}
