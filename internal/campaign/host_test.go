//go:build linux

package campaign

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/atomicfile"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/stream"
)

const (
	sessions        = 8
	actionsPerFault = 200
	lastActions     = 6 * actionsPerFault // about what the last host of a round runs
)

func sessionID(n int) string { return "s" + strconv.Itoa(n) }

// order tells a child process which host to be.
type order struct {
	Home, Dir  string
	Life       int
	Seed, Mark uint64
	Last       bool // it meets each fault once, recovers, closes and looks for leaks
}

// report tells the campaign one line, in one write to a pipe, which no kill can take back.
func report(fields ...any) { fmt.Println(fields...) }

func violation(format string, args ...any) {
	report("violation", strconv.Quote(fmt.Sprintf(format, args...)))
}

// acknowledge reports an event that the host has shown to its client.
func acknowledge(verb, session string, e core.Event) {
	report(verb, session, e.ID, crc32.ChecksumIEEE(e.AppendJSON(nil)))
}

type host struct {
	order
	*ohfw.Host
	tokens atomic.Int64
	due    chan struct{} // it is time for a fault
	calm   atomic.Bool   // there will be no more
}

// token returns a name for a side effect that no other action of the round has.
func (h *host) token() string {
	n := h.tokens.Add(1)
	if h.Last && n > lastActions && len(h.due) > 0 {
		time.Sleep(20 * time.Millisecond) // Its share is done, and it only waits for its faults.
	}
	if n%actionsPerFault == 0 {
		select {
		case h.due <- struct{}{}:
		default:
		}
	}
	return fmt.Sprint("t", h.Life, "-", n)
}

func runHost(o order) {
	mark(o.Mark)
	ctx, random, h := context.Background(), rand.New(rand.NewPCG(o.Seed, 0)), &host{order: o, due: make(chan struct{}, 1)}
	time.Sleep(time.Microsecond) // The runtime's poller keeps descriptors from now on.
	before, running := descriptors(), goleak.IgnoreCurrent()

	settings := config.Default()
	settings.Home, settings.Core.FileStore, settings.Core.FileStorePath = o.Home, config.StoreLocal, filepath.Join(o.Dir, "events")
	var err error
	h.Host, err = ohfw.Open(ctx, ohfw.Config{
		Settings: &settings, Builtins: []string{"shell", "delegate"}, Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)),
		PluginDirs: []string{filepath.Join(o.Dir, "process"), filepath.Join(o.Dir, "wasm")},
		Plugins: []sdk.Plugin{{Name: "native", Handlers: []sdk.Handler{
			sdk.Handle("native", "", act), sdk.Handle("gated_process", "", act), sdk.Handle("gated_wasm", "", act),
		}}},
		Model: llmtest.New(llmtest.Each(h.model())),
		Approve: func(_ context.Context, request ohfw.Approval) bool {
			time.Sleep(time.Duration(request.Action%5) * time.Millisecond)
			return request.Action%3 > 0
		},
		OnSession: witness,
	})
	must(err)

	var wg sync.WaitGroup
	for n := range sessions {
		wg.Go((&worker{host: h, number: n, random: rand.New(rand.NewPCG(o.Seed, uint64(n+1)))}).run)
	}
	for faults := h.faults(); !h.calm.Load(); h.calm.Store(o.Last) {
		for _, i := range random.Perm(len(faults)) {
			<-h.due
			faults[i](random)
		}
	}
	wg.Wait()

	for _, target := range descriptors() {
		if strings.HasPrefix(target, settings.Core.FileStorePath) {
			violation("%s is open after its session has closed", target)
		}
	}
	must(h.Close(ctx))
	if left := awaitMarked([]uint64{o.Mark}); len(left) > 0 {
		violation("processes outlived Close: %q", left)
	}
	if !eventually(func() bool { err = goleak.Find(running); return err == nil }) {
		violation("%v", err)
	}
	if after := descriptors(); !slices.Equal(before, after) {
		violation("the descriptors were %q, and after Close they are %q", before, after)
	}
	report("count", "hosts checked for leaks")
}

// witness acknowledges each new event of a session.
func witness(s *ohfw.Session) error {
	_, err := s.Stream().Subscribe(stream.Subscriber{ID: "witness", Filter: stream.Filter{From: s.Stream().Resumed()}, To: core.SubscriberFunc(func(_ context.Context, e core.Event) error {
		if e.NeedsAnswer() {
			acknowledge("action", s.ID(), e)
		} else {
			acknowledge("event", s.ID(), e)
		}
		return nil
	})})
	return err
}

type args struct {
	Token string `json:"token"`
	Then  string `json:"then,omitempty"`
}

// act has its side effect, which is to report the token, and then does as it is told.
func act(ctx context.Context, _ *sdk.Call, a args) (sdk.Result, error) {
	report("effect", a.Token)
	switch a.Then {
	case "fail":
		return sdk.Result{}, errors.New("told to fail")
	case "panic":
		panic("told to panic")
	case "wait":
		<-ctx.Done()
	case string(core.Rewrite):
		violation("%s ran without its rewrite", a.Token)
	}
	return sdk.Text(a.Token), nil
}

func (h *host) faults() []func(*rand.Rand) {
	return []func(*rand.Rand){
		func(*rand.Rand) { h.signalPlugin(syscall.SIGKILL, "fault: plugin killed") },
		func(*rand.Rand) { h.signalPlugin(syscall.SIGSTOP, "fault: plugin frozen") },
		func(r *rand.Rand) { h.reload("process", r) },
		func(r *rand.Rand) { h.reload("wasm", r) },
		h.limitWrites,
	}
}

// signalPlugin signals the process plugin, once it is sure that this is the host's own child.
func (h *host) signalPlugin(signal syscall.Signal, name string) {
	ctx := context.Background()
	s, err := h.Session(ctx, ohfw.SessionConfig{ID: "pid", Workspace: filepath.Join(h.Dir, "workspace")})
	must(err)
	defer func() { must(s.Close(ctx)) }()
	if !eventually(func() bool {
		answer, _ := s.Do(ctx, "process", args{Then: "pid"})
		pid := testenv.HostPid(answer.Content)
		if pid == 0 {
			return false
		}
		process, _ := os.FindProcess(pid)
		defer process.Release() //nolint:errcheck // it only closes a descriptor
		return hasMark(pid, h.Mark) && process.Signal(signal) == nil
	}) {
		violation("the process plugin does not recover")
	}
	report("count", name)
}

func writeManifest(dir, name string, version int) {
	must(atomicfile.Write(filepath.Join(dir, name, "plugin.toml"), fmt.Appendf(nil, `name = %q
version = "%d"
api = 1
runtime = %[1]q
entry = "entry"
permissions.publish = ["effect", "seen"]
limits.timeout = "1s"
`, name, version), 0o600))
}

func (h *host) reload(name string, r *rand.Rand) {
	writeManifest(h.Dir, name, r.Int())
	if err := h.Plugins().Reload(context.Background(), name); err != nil {
		violation("%v", err)
	}
	report("count", "fault: reload")
}

// limitWrites lets no file grow for a moment: past a little more than one of the logs, or at all.
func (h *host) limitWrites(r *rand.Rand) {
	var old unix.Rlimit
	must(unix.Getrlimit(unix.RLIMIT_FSIZE, &old))
	limit := unix.Rlimit{Cur: r.Uint64N(20), Max: old.Max}
	if info, err := os.Stat(filepath.Join(h.Dir, "events", sessionID(r.IntN(sessions+1)), "events.jsonl")); err == nil {
		limit.Cur = uint64(info.Size()) + r.Uint64N(300)
	}
	must(unix.Setrlimit(unix.RLIMIT_FSIZE, &limit))
	time.Sleep(time.Duration(1+r.IntN(4)) * time.Millisecond)
	must(unix.Setrlimit(unix.RLIMIT_FSIZE, &old))
	report("count", "fault: writes limited")
}
