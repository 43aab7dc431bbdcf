package trajectory

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// ReplayConfig says which session to replay, and how.
type ReplayConfig struct {
	Store   stream.Store
	Session string
	// Workspace is where Do runs actions; see [NewScratch]. It takes the place of
	// the recorded workspace in their arguments.
	Workspace string
	// Do runs an action in another session and returns its answer. A failure of the
	// action is an answer, not an error. If a guard asks, Do may approve only the
	// arguments approved, which the user approved in the recording; "" approves nothing.
	// Do also gets the session's messages and stops, which take no answer.
	Do func(ctx context.Context, action core.Event, approved core.Object) (core.Event, error)
	// Restart, if set, ends what a plugin runs for that session. It is called before
	// an action whose recorded answer has extras.restarted, as after a resume.
	Restart func(ctx context.Context, plugin string)
	// Guards names the guards that Do applies. An action that another guard
	// rewrote runs with the rewritten arguments.
	Guards []string
	// Skip, if set, says why an action must not run, or returns "". Replay itself does
	// nothing to keep an action from repeating an effect outside the workspace.
	Skip func(action core.Event) string
	// Ignore matches further text that may differ between runs.
	Ignore []*regexp.Regexp
}

// Step is the outcome of one recorded action. It is the same as recorded unless
// Skipped or Diff is set.
type Step struct {
	Action  core.Event
	Skipped string // why it was not run
	Diff    string // from the recorded answer to the new one, in unified form
}

// Replay runs a session's actions again, in the order of their answers, and
// compares the answers. An action that was not allowed to run, or did not end,
// is not run. The session itself is only read.
func Replay(ctx context.Context, cfg ReplayConfig) iter.Seq2[Step, error] {
	return func(yield func(Step, error) bool) {
		r := replayer{ReplayConfig: cfg, open: map[int64]*recorded{}}
		if err := r.run(ctx, func(s Step) bool { return yield(s, nil) }); err != nil {
			yield(Step{}, err)
		}
	}
}

type replayer struct {
	ReplayConfig
	roots []string // the recorded workspace's paths
	open  map[int64]*recorded
	seen  comparison
}

// recorded is an action with what its guards and the user said of it.
type recorded struct {
	core.Event
	final, asked, approved core.Object
}

func (r *replayer) run(ctx context.Context, yield func(Step) bool) (err error) {
	if err := stream.CheckWhole(ctx, r.Store, r.Session); err != nil {
		return err
	}
	if r.roots, err = recordedRoots(ctx, r.Store, r.Session); err != nil {
		return err
	}
	end, err := r.Store.Len(ctx, r.Session)
	if err != nil || end == 0 {
		return err
	}
	r.seen = comparison{roots: append([]string{r.Workspace}, r.roots...), ignore: r.Ignore}
	for e, err := range stream.Search(ctx, r.Store, r.Session, stream.Query{Before: end}) {
		if err != nil {
			return err
		}
		switch a := r.open[e.Cause.ID]; {
		case e.Action == core.KindMessage && e.Plugin == "", e.Requested() == core.StateStopped:
			_, err = r.Do(ctx, r.again(e, e.Args), "")
		case e.NeedsAnswer() && e.Action != core.KindRecall: // A recall only gathers text for a prompt.
			r.open[e.ID] = &recorded{Event: e, final: e.Args}
		case e.Action == "" && e.Cause.Valid && a != nil:
			delete(r.open, a.ID)
			step := Step{Action: a.Event, Skipped: a.excuse(e)}
			if step.Skipped == "" && r.Skip != nil {
				step.Skipped = r.Skip(a.Event)
			}
			if step.Skipped == "" {
				step.Diff, err = r.repeat(ctx, a, e)
			}
			if err == nil && !yield(step) {
				return nil
			}
		case e.About.Valid && r.open[e.About.ID] != nil:
			r.open[e.About.ID].note(e, r.Guards)
		}
		if err != nil {
			return err
		}
	}
	for _, id := range sortedKeys(r.open) {
		if !yield(Step{Action: r.open[id].Event, Skipped: "it has no answer"}) {
			break
		}
	}
	return nil
}

func (a *recorded) note(e core.Event, guards []string) {
	switch verdict := core.Decision(e.Extras.String("verdict")); {
	case e.Plugin != "":
	case e.Action == core.KindChangeAgentState:
		if e.Requested() == core.StateUserConfirmed {
			a.approved = a.asked
		}
	case e.Observation != core.KindGuardVerdict:
	case verdict == core.Ask:
		a.asked = cmp.Or(e.Extras.Object("args"), "{}")
	case verdict == core.Rewrite && !slices.Contains(guards, e.Extras.String("guard")):
		a.final = e.Extras.Object("args")
	}
}

// excuse says why an action with this answer must not run, if there is a reason.
func (a *recorded) excuse(answer core.Event) string {
	err := answer.Err()
	switch {
	case answer.Observation == core.KindUserRejected || confirmation(&a.Event) == "rejected":
		return "the user rejected it"
	case errors.Is(err, core.ErrDenied):
		return "it was denied"
	case a.asked != "" && a.approved == "", a.More.Get("original_confirmation_state") != "":
		return "it was never approved"
	case errors.Is(err, core.ErrInterrupted), errors.Is(err, core.ErrCancelled), answer.Observation == core.KindNull,
		strings.Contains(answer.Extras.String("error_id"), "NOT_EXECUTED"):
		return "it did not finish"
	case a.Masked && core.IsRunnable(a.Action):
		return "a secret is masked in it"
	case a.Plugin != "":
		return "a plugin published it, and may do so again"
	case a.Action == core.KindNetworkAccess:
		return "it was a question for the user"
	case a.Action == core.KindDelegate:
		return "it needs a model; the sub-agent's own actions are replayed"
	}
	return ""
}

// again returns an action for the new session and workspace.
func (r *replayer) again(e core.Event, args core.Object) core.Event {
	return core.Event{Source: e.Source, Agent: e.Agent, Action: e.Action, Args: r.relocate(args), Timeout: e.Timeout}
}

func (r *replayer) relocate(args core.Object) core.Object {
	return args.MapText(func(text string) string { return replacePaths(text, r.roots, r.Workspace) })
}

func (r *replayer) repeat(ctx context.Context, a *recorded, was core.Event) (diff string, err error) {
	if r.Restart != nil && was.Extras.Get("restarted") == "true" {
		r.Restart(ctx, was.Handler)
	}
	now, err := r.Do(ctx, r.again(a.Event, a.final), r.relocate(a.approved))
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return "", err
	}
	return r.seen.diff(was, now), nil
}

// rootWindow is how far into a log recordedRoots looks.
const rootWindow = 256

// recordedRoots returns the paths by which a log knows its workspace.
func recordedRoots(ctx context.Context, store stream.Store, session string) (roots []string, err error) {
	stored, err := stream.Workspace(ctx, store, session)
	if err != nil {
		return nil, err
	}
	if stored != "" {
		resolved, _ := filepath.EvalSymlinks(stored)
		roots = []string{stored, resolved}
	}
	// A session that was imported or has moved also names a folder that is not stored.
	moved := false
	for e, err := range stream.Search(ctx, store, session, stream.Query{Before: rootWindow}) {
		if err != nil {
			return nil, err
		}
		dir := e.Extras.String("working_dir")
		if e.Action == core.KindRun {
			moved = moved || e.Args.String("cwd") != "" || changesFolder.MatchString(e.Args.String("command"))
		} else if e.Observation == core.KindRun && !moved {
			dir = e.Extras.Object("metadata").String("working_dir")
		} else if e.Observation != core.KindRecall {
			dir = ""
		}
		if e.Action == "" && e.Cause.Valid && e.Handler == "" && (dir == "" || strings.HasPrefix(dir, openHandsRoot)) {
			dir = openHandsRoot
		}
		if dir != "" {
			roots = append(roots, dir)
			break
		}
	}
	return slices.DeleteFunc(roots, func(root string) bool { return len(root) < 2 }), nil
}

// openHandsRoot is where OpenHands mounts the workspace.
const openHandsRoot = "/workspace"

var changesFolder = regexp.MustCompile(`\b(cd|pushd|source)\b|(^|\s)\.\s`)
