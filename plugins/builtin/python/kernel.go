package python

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // kernel.py
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/ohfw/ohfw/internal/picture"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
)

//go:embed kernel.py
var source string

// bootstrap keeps the kernel's source out of process listings and out of __main__.
const bootstrap = `import os; exec(compile(os.environ.pop("OHFW_KERNEL"), "<ohfw>", "exec"), {"__name__": "ohfw_kernel"})`

const (
	startTimeout = time.Minute
	// interruptGrace is how long an interrupted cell has to stop.
	interruptGrace = 5 * time.Second
	// exitGrace is how long Python has to close its files and run its exit handlers.
	exitGrace = 3 * time.Second

	maxImageBytes = 6 << 20
)

// kernel is a Python process running kernel.py, which describes their protocol.
type kernel struct {
	cmd     *exec.Cmd
	child   *kit.Child
	replies chan reply // closed when the kernel stops talking
	output  *transcript
}

type reply struct {
	Event string `json:"event"`
	OK    bool   `json:"ok"`
	Image []byte `json:"image"`
}

// outcome is how one cell went.
type outcome struct {
	output   string
	images   picture.Album
	dropped  int   // images that were not kept
	refusal  error // of the first of those
	ok       bool
	timedOut bool
	killed   bool
	exit     string // how the process ended, if it did
}

func startKernel(ctx context.Context, box *sandbox.Sandbox, path string, call *sdk.Call) (*kernel, error) {
	mark := "\x1e" + rand.Text()
	k := &kernel{cmd: exec.Command(path, "-u", "-c", bootstrap), replies: make(chan reply), output: newTranscript(box.Output(call.Session), mark)}
	k.cmd.Env = []string{"OHFW_KERNEL=" + source, "OHFW_MARK=" + mark,
		"PYTHONUNBUFFERED=1", "PYTHONIOENCODING=utf-8:backslashreplace", "MPLBACKEND=agg", "NO_COLOR=1", "TERM=dumb", "PAGER=cat"}
	k.cmd.Stdout, k.cmd.Stderr = k.output, k.output
	var err error
	options := sandbox.Options{Session: call.Session, Workspace: call.Workspace, Secrets: true}
	if k.child, err = kit.Start(box, k.cmd, options, func(in, out *os.File) { k.cmd.ExtraFiles = []*os.File{in, out} }); err != nil {
		return nil, err
	}
	go k.listen()

	why := fmt.Sprint("it was not ready in ", startTimeout)
	select {
	case _, ok := <-k.replies:
		if ok {
			return k, nil
		}
		why = k.ending()
	case <-time.After(startTimeout):
	case <-ctx.Done():
		k.stop(0)
		return nil, ctx.Err()
	}
	k.stop(0)
	return nil, fmt.Errorf("%s did not start (%s); it must be Python 3.9 or later, in a folder that the sandbox may read "+
		"(see path under [python] and read under [sandbox]):\n%s", path, why, k.output.take())
}

func (k *kernel) listen() {
	defer close(k.replies)
	lines := textfile.Lines(k.child.Out, 2*maxImageBytes)
	for lines.Scan() {
		var r reply
		if json.Unmarshal(lines.Bytes(), &r) != nil {
			continue // a cell wrote to a descriptor that is not its own
		}
		select {
		case k.replies <- r:
		case <-k.child.Exited:
			return
		}
	}
}

func (k *kernel) Alive() bool { return !kit.Closed(k.child.Exited) && !k.child.Stranded() }

// Stop ends the kernel's requests, at which it exits.
func (k *kernel) Stop() {
	_ = k.child.In.Close()
	k.stop(exitGrace)
}

func (k *kernel) stop(grace time.Duration) {
	k.child.Stop(grace)
	k.output.flush()
}

// ending stops a kernel that no longer talks, and says how it ended.
func (k *kernel) ending() string {
	k.child.Stop(time.Second) // for its own exit status
	return k.child.Exit().Error()
}

// run runs a cell. At the timeout or the end of ctx it interrupts the cell, and
// kills the kernel if that does not help.
func (k *kernel) run(ctx context.Context, code string, timeout time.Duration, progress func(string)) (o outcome) {
	o.images.MaxBytes = maxImageBytes
	k.output.watch(progress)
	defer func() { o.output = k.output.take() }()
	request, _ := json.Marshal(code)
	go func() { _, _ = k.child.In.Write(append(request, '\n')) }() // a failure shows as the end of replies

	limit, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	expired, marked := limit.Done(), k.output.marked
	var grace <-chan time.Time
	var started, finished bool
	for !finished || marked != nil {
		select {
		case r, ok := <-k.replies:
			switch {
			case !ok:
				o.exit = k.ending()
				return o
			case r.Event == "started":
				if started = true; expired == nil {
					interrupt(k.child.Pid)
				}
			case r.Event == "image":
				o.add(r.Image)
			case r.Event == "finished":
				finished, o.ok = true, r.OK
			}
		case <-marked:
			marked = nil
		case <-expired:
			expired, o.timedOut, grace = nil, !finished, time.After(interruptGrace)
			if started && !finished {
				interrupt(k.child.Pid)
			}
		case <-grace:
			k.child.Stop(0)
			o.killed = true
			return o
		}
	}
	return o
}

func (o *outcome) add(image []byte) {
	err := fmt.Errorf("it is over %d MiB", maxImageBytes>>20) // kernel.py sends such an image empty
	if len(image) > 0 {
		err = o.images.Add(image)
	}
	if err != nil {
		o.dropped, o.refusal = o.dropped+1, cmp.Or(o.refusal, err)
	}
}
