package agent

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
)

const delegatorName = "delegate"

// attachWait is how long a delegate action waits for its session's controller,
// which attaches after the dispatcher has resumed the action.
const attachWait = 10 * time.Second

// Delegator handles delegate actions for all of a host's sessions. Add its
// Plugin to the registry once, and put it in each session's [Config].
type Delegator struct {
	maxDepth int

	mu       sync.Mutex
	sessions map[string]*Controller
	attached chan struct{} // closed and replaced when a session is added
}

// NewDelegator returns a Delegator that allows that many levels of sub-agents.
func NewDelegator(maxDepth int) *Delegator {
	return &Delegator{maxDepth: maxDepth, sessions: map[string]*Controller{}, attached: make(chan struct{})}
}

// Plugin returns the built-in plugin that handles delegate.
func (d *Delegator) Plugin() registry.Plugin {
	return registry.Plugin{Name: delegatorName, Builtin: true, Handlers: []registry.Handler{{
		Spec: core.Spec{
			Kind:        core.KindDelegate,
			Description: "Has a sub-agent carry out inputs.task, and answers with its report.",
			Schema:      `{"type":"object","properties":{"agent":{"type":"string"},"inputs":{"type":"object"},"thought":{"type":"string"}},"required":["inputs"]}`,
			Tools:       []core.Tool{delegateTool},
		},
		Handler: core.HandlerFunc(d.handle), Timeout: registry.NoTimeout, Resumable: true,
	}}}
}

func (d *Delegator) allows(depth int) bool { return d != nil && depth < d.maxDepth }

func (d *Delegator) add(c *Controller) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sessions[c.stream.Session()] = c
	close(d.attached)
	d.attached = make(chan struct{})
}

func (d *Delegator) remove(c *Controller) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sessions[c.stream.Session()] == c {
		delete(d.sessions, c.stream.Session())
	}
}

func (d *Delegator) handle(ctx context.Context, call *core.Call) (core.Result, error) {
	for expired := time.After(attachWait); ; {
		d.mu.Lock()
		c, attached := d.sessions[call.Session], d.attached
		d.mu.Unlock()
		if c != nil && c.ctx.Err() == nil {
			return c.delegate(ctx, call)
		}
		select {
		case <-attached:
		case <-ctx.Done():
			return core.Result{}, ctx.Err()
		case <-expired:
			return core.Result{}, core.Errorf(core.ErrUnsupported, "This session has no agent to delegate to; add %q to [event_stream] subscribers.", subscriberID)
		}
	}
}

// delegate starts the call's sub-agent, unless the log has it already, and waits for its end.
func (c *Controller) delegate(ctx context.Context, call *core.Call) (core.Result, error) {
	name := "delegate-" + strconv.FormatInt(call.ID, 10)
	if err := c.startSubAgent(name, call); err != nil {
		return core.Result{}, err
	}
	var end Status
	var outputs core.Object
	err := c.until(ctx, func() bool {
		sub := c.find(name)
		if sub == nil || inTask(sub.status.State) || sub.logged != sub.status.State {
			return false
		}
		end, outputs = c.statusOf(sub), sub.outputs
		return true
	})
	if err != nil {
		// The dispatcher decides the action's fate. An answer now would start what is queued behind it.
		<-ctx.Done()
		c.orphan(name)
		return core.Result{}, core.Errorf(core.ErrCancelled, "The sub-agent did not finish: %v.", err)
	}
	text := cmp.Or(end.Result, "The sub-agent ended without a report.")
	switch end.Cause {
	case CauseFinished, CauseReplied:
		if outputs == "" {
			outputs = outputs.With("content", end.Result)
		}
	case CauseRejected:
		text = "The sub-agent gave up the task: " + text
	case CauseStopped:
		return core.Result{}, core.Errorf(core.ErrCancelled, "The sub-agent was stopped.")
	default:
		return core.Result{}, core.Errorf(core.ErrHandlerFailed, "The sub-agent did not finish: %s", end.Reason)
	}
	return core.Result{Content: text, Extras: core.ObjectOf(core.DelegateExtras{Outputs: cmp.Or(outputs, "{}")})}, nil
}

func (c *Controller) startSubAgent(name string, call *core.Call) error {
	inputs := call.Args.Object("inputs")
	task := inputs.String("task")
	if rest := inputs.Without("task"); rest != "" {
		task = lines(task, string(rest))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch parent := c.find(call.Agent); {
	case c.find(name) != nil:
		return nil
	case parent == nil:
		return core.Errorf(core.ErrInvalidArguments, "The agent %.80q is not at work, so it cannot delegate.", call.Agent)
	case !c.cfg.Delegator.allows(parent.depth):
		return core.Errorf(core.ErrDenied, "Sub-agents may be nested %d deep ([core] max_delegate_depth). Do this task yourself.", c.cfg.Delegator.maxDepth)
	case strings.TrimSpace(task) == "":
		return core.Errorf(core.ErrInvalidArguments, `The sub-agent needs a "task" that says what to do.`)
	}
	e := core.NewAction(core.SourceEnvironment, core.KindMessage, core.MessageArgs{Content: task})
	e.Agent, e.About = name, core.RefTo(call.ID)
	_, err := c.stream.Append(e)
	return err
}

// orphan halts a sub-agent at once, since its model call would keep the ledger
// from seeing that its action has been answered.
func (c *Controller) orphan(name string) {
	// The ledger may not have reached the sub-agent's task yet.
	want := c.stream.Len()
	_ = c.until(c.ctx, func() bool {
		sub := c.find(name)
		if sub == nil {
			return c.seen >= want
		}
		if sub.orphan = true; c.turn != nil && c.turn.run.abandoned() {
			c.interrupt()
		}
		return true
	})
}
