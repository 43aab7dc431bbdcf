package python

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // kernel.py
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/ohfw/ohfw/internal/picture"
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

	maxImageBytes = 6 << 20
)

// kernel is a Python process running kernel.py, which describes their protocol.
type kernel struct {
	cmd      *exec.Cmd
	process  *sandbox.Process
	requests *os.File
	replies  chan reply // closed when the kernel stops talking
	output   *transcript
	exited   chan struct{} // closed once the process is gone and its output is read
	untold   bool          // no answer has yet said that this process replaces another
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
	theirRequests, requests, err1 := os.Pipe()
	replies, theirReplies, err2 := os.Pipe()
	mark := "\x1e" + rand.Text()
	k := &kernel{
		cmd: exec.Command(path, "-u", "-c", bootstrap), requests: requests, replies: make(chan reply),
		output: newTranscript(box.Output(call.Session), mark), exited: make(chan struct{}),
	}
	k.cmd.Env = []string{"OHFW_KERNEL=" + source, "OHFW_MARK=" + mark,
		"PYTHONUNBUFFERED=1", "PYTHONIOENCODING=utf-8:backslashreplace", "MPLBACKEND=agg", "NO_COLOR=1", "TERM=dumb", "PAGER=cat"}
	k.cmd.Stdout, k.cmd.Stderr, k.cmd.ExtraFiles = k.output, k.output, []*os.File{theirRequests, theirReplies}
	err := errors.Join(err1, err2)
	if err == nil {
		k.process, err = box.Start(k.cmd, sandbox.Options{Session: call.Session, Workspace: call.Workspace, Secrets: true})
	}
	_, _ = theirRequests.Close(), theirReplies.Close()
	if err != nil {
		_, _ = requests.Close(), replies.Close()
		return nil, err
	}
	go func() {
		defer close(k.exited)
		_ = k.process.Wait()
		_, _ = requests.Close(), replies.Close()
	}()
	go k.listen(replies)

	why := fmt.Sprint("it was not ready in ", startTimeout)
	select {
	case _, ok := <-k.replies:
		if ok {
			return k, nil
		}
		why = k.ending()
	case <-time.After(startTimeout):
	case <-ctx.Done():
		k.Stop()
		return nil, ctx.Err()
	}
	k.Stop()
	return nil, fmt.Errorf("%s did not start (%s); it must be Python 3.9 or later, in a folder that the sandbox may read "+
		"(see path under [python] and read under [sandbox]):\n%s", path, why, k.output.take())
}

func (k *kernel) listen(replies io.Reader) {
	defer close(k.replies)
	lines := bufio.NewScanner(replies)
	lines.Buffer(nil, 2*maxImageBytes)
	for lines.Scan() {
		var r reply
		if json.Unmarshal(lines.Bytes(), &r) != nil {
			continue // a cell wrote to a descriptor that is not its own
		}
		select {
		case k.replies <- r:
		case <-k.exited:
			return
		}
	}
}

func (k *kernel) Alive() bool {
	select {
	case <-k.exited:
		return false
	default:
		return true
	}
}

func (k *kernel) Stop() {
	k.stop()
	k.output.flush()
}

func (k *kernel) stop() {
	k.process.Kill()
	<-k.exited
}

// ending stops a kernel that no longer talks, and says how it ended.
func (k *kernel) ending() string {
	select {
	case <-k.exited:
	case <-time.After(time.Second): // for its own exit status
	}
	k.stop()
	return k.cmd.ProcessState.String()
}

// run runs a cell. At the timeout or the end of ctx it interrupts the cell, and
// kills the kernel if that does not help.
func (k *kernel) run(ctx context.Context, code string, timeout time.Duration, progress func(string)) (o outcome) {
	o.images.MaxBytes = maxImageBytes
	k.output.watch(progress)
	defer func() { o.output = k.output.take() }()
	request, _ := json.Marshal(code)
	go func() { _, _ = k.requests.Write(append(request, '\n')) }() // a failure shows as the end of replies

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
					interrupt(k.cmd.Process)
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
				interrupt(k.cmd.Process)
			}
		case <-grace:
			k.stop()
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
