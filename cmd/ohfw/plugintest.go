package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

const casesFile = "cases.jsonl"

func (a *app) pluginTestCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "test [DIR]",
		Short: "Build a plugin, and run its example cases in the real runtime",
		Long: `Build a plugin if it has source, and run the cases in its ` + casesFile + ` under its manifest,
in a scratch workspace. Built-in actions, such as run, pass its guards but are never carried out.

A case is one line. It may have "name", "settings", "secrets" and "files" too, and may want
"content", "contains", "extras", "error", "verdict", "reason", "files" or "published":

  {"action":"greet","args":{"text":"world"},"want":{"contains":"world"}}`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := folderOrHere(args)
			return a.testPlugin(cmd.Context(), dir, cmp.Or(path, filepath.Join(dir, casesFile)))
		},
	}
	cmd.Flags().StringVar(&path, "cases", "", "read the cases from `FILE` (default DIR/"+casesFile+")")
	return cmd
}

// caseResult is what --json prints for a case.
type caseResult struct {
	Name   string     `json:"name"`
	Line   int        `json:"line"`
	OK     bool       `json:"ok"`
	Misses []string   `json:"misses,omitempty"`
	Answer core.Event `json:"answer"`
}

func (a *app) testPlugin(ctx context.Context, dir, path string) error {
	manifest, err := plugins.ReadManifest(dir)
	if err != nil {
		return err
	}
	text, err := textfile.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return usagef("cannot read the cases: %w", err)
	}
	cases, err := parseCases(path, string(text))
	if err != nil {
		return err
	}
	if err := a.build(ctx, dir); err != nil && !errors.Is(err, plugins.ErrNoSource) {
		return err
	}
	workspace, err := os.MkdirTemp("", "ohfw-test-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(workspace)
	return a.withWorkshop(ctx, func(w *workshop) error {
		w.config.Store = stream.NewMemoryStore()
		t := &pluginTrial{workshop: w, name: manifest.Name, dir: dir, workspace: workspace, timeout: manifest.Limits.Timeout + 5*time.Second}
		return errors.Join(a.runCases(ctx, t, path, cases), t.stop())
	})
}

func (a *app) runCases(ctx context.Context, t *pluginTrial, path string, cases []pluginCase) error {
	total, failed := 0, 0
	for _, c := range cases {
		if err := t.setUp(c); err != nil {
			return fmt.Errorf("%s:%d: %w", path, c.line, err)
		}
		if c.Action == "" {
			continue
		}
		got, err := t.try(ctx, c)
		if err != nil {
			return err
		}
		result := caseResult{Name: cmp.Or(c.Name, firstLine(c.Action+" "+string(c.Args), 100)), Line: c.line, Misses: c.Want.misses(got), Answer: got.answer}
		total, result.OK = total+1, len(result.Misses) == 0
		text := "ok    " + plain.Line(result.Name, 200)
		if !result.OK {
			failed, text = failed+1, fmt.Sprintf("FAIL  %s (%s:%d)", plain.Line(result.Name, 200), path, c.line)
		}
		for _, miss := range result.Misses {
			text += "\n      " + strings.ReplaceAll(strings.TrimSpace(output.Clip(miss, 8000)), "\n", "\n        ")
		}
		if err := a.reportPlugin(result, text); err != nil {
			return err
		}
	}
	if err := t.stop(); err != nil {
		return err
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d cases failed", failed, total)
	}
	if a.json {
		return nil
	}
	_, err := fmt.Printf("%d of %[1]d cases passed\n", total)
	return err
}

// pluginTrial is one session with one plugin, which is loaded afresh when its settings change.
type pluginTrial struct {
	*workshop
	name, dir, workspace string
	timeout              time.Duration // for its subscribers, after each case

	plugins    *plugins.Manager // nil while stopped
	log        *stream.Stream
	dispatcher *registry.Dispatcher
	failures   map[string]int64 // reported so far, by subscriber
}

func (t *pluginTrial) setUp(c pluginCase) error {
	if c.Settings != nil || c.Secrets != nil {
		if err := t.stop(); err != nil {
			return err
		}
	}
	if c.Settings != nil {
		t.config.Settings = map[string]map[string]any{t.name: c.Settings}
	}
	if c.Secrets != nil {
		t.config.Secrets = c.Secrets
	}
	root, err := os.OpenRoot(t.workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, text := range c.Files {
		if err := cmp.Or(root.MkdirAll(filepath.Dir(name), 0o700), root.WriteFile(name, []byte(text), 0o600)); err != nil {
			return err
		}
	}
	return nil
}

func (t *pluginTrial) start(ctx context.Context) (err error) {
	cfg := t.config
	cfg.Registry, t.failures = &registry.Registry{}, map[string]int64{}
	if t.plugins, err = t.manager(cfg); err != nil {
		return err
	}
	if err := t.plugins.LoadDir(ctx, t.dir); err != nil {
		return err
	}
	if t.log, err = stream.Open(ctx, stream.Config{Store: cfg.Store, Session: "test", Secrets: cfg.Mask, Logger: cfg.Logger}); err != nil {
		return err
	}
	if err := t.plugins.StartSession(t.log, t.workspace); err != nil {
		return err
	}
	dispatcher, err := cfg.Registry.Attach(ctx, t.log, t.workspace)
	if err != nil {
		return err
	}
	t.dispatcher = dispatcher
	approve := func(_ context.Context, e core.Event) error {
		if core.Decision(e.Extras.String("verdict")) != core.Ask {
			return nil
		}
		return dispatcher.Decide(e.About.ID, true, "")
	}
	verdicts := stream.Filter{From: t.log.Len(), Kinds: []string{core.KindGuardVerdict}}
	_, err = t.log.Subscribe(stream.Subscriber{ID: "approval", Filter: verdicts, To: core.SubscriberFunc(approve)})
	return err
}

// stop ends the session and the plugin. The store stays, for the next start.
func (t *pluginTrial) stop() (err error) {
	if t.plugins == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if t.dispatcher != nil {
		t.dispatcher.Close()
	}
	if t.log != nil {
		err = t.log.Close(ctx)
		t.plugins.EndSession(ctx, t.log.Session())
	}
	err = errors.Join(err, t.plugins.Close(ctx))
	t.plugins, t.log, t.dispatcher = nil, nil, nil
	return err
}

// try runs a case's action, and waits for all that follows from it.
func (t *pluginTrial) try(ctx context.Context, c pluginCase) (got caseOutcome, err error) {
	if t.plugins == nil {
		if err := t.start(ctx); err != nil {
			return got, err
		}
	}
	first := t.log.Len()
	got = caseOutcome{verdict: core.Verdict{Decision: core.Allow}, workspace: t.workspace}
	got.answer, err = t.dispatcher.Do(ctx, core.NewAction(core.SourceAgent, c.Action, c.Args))
	if err != nil && got.answer.Err() == nil || ctx.Err() != nil {
		return got, cmp.Or(ctx.Err(), fmt.Errorf("the case on line %d: %w", c.line, err))
	}
	if got.trouble, err = t.settle(ctx); err != nil {
		return got, err
	}
	for e, err := range t.log.Read(ctx, first) {
		switch {
		case err != nil:
			return got, err
		case e.Plugin != "":
			got.published = append(got.published, e.Kind())
		case e.Observation == core.KindGuardVerdict && e.About == got.answer.Cause:
			got.verdict = core.Verdict{Decision: core.Decision(e.Extras.String("verdict")), Reason: e.Content}
		}
	}
	return got, nil
}

// settle waits until the plugin's subscribers have seen every event, and what they
// published is answered. It returns what went wrong with them meanwhile.
func (t *pluginTrial) settle(ctx context.Context) (trouble []string, err error) {
	limited, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	for seen := core.NoID; err == nil && seen != t.log.Len(); {
		seen = t.log.Len()
		err = cmp.Or(t.dispatcher.Wait(limited), t.log.Settle(limited))
	}
	for _, s := range t.log.Subscribers() {
		if strings.HasPrefix(s.ID, "plugin:") && s.Failures > t.failures[s.Callback] {
			t.failures[s.Callback] = s.Failures
			trouble = append(trouble, fmt.Sprintf("the subscriber %q failed: %s", s.Callback, s.LastError))
		}
	}
	if err != nil && ctx.Err() == nil && limited.Err() != nil {
		return append(trouble, fmt.Sprintf("its subscribers were not done after %v", t.timeout)), nil
	}
	return trouble, err
}
