// Package python answers run_ipython with one lasting Python process for each
// session: IPython if the interpreter has it, and plain Python otherwise.
package python

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Config holds the plugin's settings. The zero Config works.
type Config struct {
	// Path is the interpreter, or its name on PATH. The default is python3.
	Path string
	// Timeout is for cells whose action names none. The default is two minutes.
	Timeout time.Duration
}

const description = `Run a cell of Python in the workspace. Variables, imports and functions last from one cell to the next. ` +
	`You get what the cell printed, the value of its last expression, any traceback, and matplotlib figures as images. ` +
	`Where IPython is installed, %magics and !commands work too. There is no standard input. ` +
	`A cell that passes its timeout is interrupted, and the variables stay.`

// Plugin returns the plugin "python", whose processes run in box. It starts nothing.
func Plugin(box *sandbox.Sandbox, config Config) sdk.Plugin {
	path, unavailable := kit.Find(config.Path, []string{"python3", "python"}, "python", "Python 3.9 or later")
	kernels := kit.NewResidents(core.KindRunIPython, func(ctx context.Context, call *sdk.Call) (*kernel, error) {
		return startKernel(ctx, box, path, call)
	})
	handler := sdk.Handle(core.KindRunIPython, description, func(ctx context.Context, call *sdk.Call, args core.IPythonArgs) (sdk.Result, error) {
		workspace, err := box.Check(call.Workspace)
		if err != nil {
			return sdk.Result{}, err
		}
		timeout := cmp.Or(call.Timeout, config.Timeout, 2*time.Minute)
		return kernels.Use(ctx, call, func(k *kernel, replaced bool) (sdk.Result, error) {
			git := box.WatchGit(call.Session, workspace)
			done := k.run(ctx, args.Code, timeout, call.Progress)
			if ctx.Err() != nil {
				return sdk.Result{}, ctx.Err()
			}
			var before string
			if replaced {
				before = "[This is a new Python process: the variables and imports of earlier cells are gone.]"
			}
			after := kit.Lines(done.remark(timeout), box.NetworkReport(call.Session), git.Report())
			if !done.ok {
				after = kit.Lines(box.Explain(call.Session, done.output), after)
			}
			return sdk.Result{
				Content: output.Clip(kit.Lines(before, done.output, after), output.Limit),
				Extras:  core.ObjectOf(core.IPythonExtras{Code: args.Code, Failed: !done.ok || done.timedOut, TimedOut: done.timedOut, Restarted: replaced}),
				Images:  done.images.Files,
			}, nil
		})
	})
	handler.Unavailable, handler.OwnTimeout = unavailable, true
	handler.DefaultTimeout = config.Timeout
	handler.Tools = []core.Tool{kit.Tool[core.IPythonArgs]("execute_ipython_cell", description, "code", "timeout")}
	return sdk.Plugin{Name: "python", Handlers: []sdk.Handler{handler}, EndSession: kernels.EndSession, Close: kernels.Close}
}

// remark says what the output does not: how the cell ended, and what was left out.
func (o outcome) remark(timeout time.Duration) string {
	const lost = "Its variables and imports are lost; the next cell starts a new process.]"
	var ending, images string
	switch {
	case o.killed:
		ending = fmt.Sprintf("[The cell passed its timeout of %v and ignored the interrupt, so Python was killed. %s", timeout, lost)
	case o.exit != "":
		ending = fmt.Sprintf("[Python ended (%s). %s", o.exit, lost)
	case o.timedOut:
		ending = fmt.Sprintf(`[The cell was interrupted at its timeout of %v. Variables are kept. For more time, set "timeout".]`, timeout)
	}
	if o.dropped > 0 {
		images = fmt.Sprintf("[Images left out: %d. The first, because %v.]", o.dropped, o.refusal)
	}
	return kit.Lines(ending, images)
}
