package compiler

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"time"

	"github.com/tetratelabs/wazero/experimental"

	"github.com/ohfw/ohfw/internal/helper"
	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

// job reads a module from stdin and writes its archive to stdout. Its arguments are its limits.
const job helper.Job = "compile"

// How the child says why it gave up.
const (
	exitTime    = 71
	exitMemory  = 72
	refusalMark = "the module is refused: "
)

// maxThreads keeps the child's memory and processor time much the same on every machine.
const maxThreads = 4

func init() { job.Serve(serve) }

func serve(args []string) error {
	signal.Ignore(os.Interrupt) // What Ctrl-C means is for the host to say.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxThreads))
	l, err := parseLimits(args)
	if err != nil {
		return err
	}
	if err := l.impose(); err != nil {
		return fmt.Errorf("setting its limits: %w", err)
	}
	heap := l.memory * 3 / 4
	debug.SetGCPercent(100)
	debug.SetMemoryLimit(heap)
	exitOnceLive(uint64(heap))

	module, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	metered, err := meter.Rewrite(module)
	if err != nil {
		return errors.New(refusalMark + err.Error())
	}
	code, err := nativeCode(metered.Code)
	if err != nil {
		return err
	}
	return writeArchive(os.Stdout, metered, code)
}

func parseLimits(args []string) (limits, error) {
	if len(args) != 2 {
		return limits{}, errors.New("it takes a time and a number of bytes")
	}
	cpu, errTime := time.ParseDuration(args[0])
	memory, errMemory := strconv.ParseInt(args[1], 10, 64)
	return limits{cpu, memory}, errors.Join(errTime, errMemory)
}

// exitOnceLive ends the process when a collection leaves more than so many bytes in use.
// Not every system has a limit on memory, but all have this.
func exitOnceLive(limit uint64) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	if live[0].Value.Uint64() > limit {
		os.Exit(exitMemory)
	}
	runtime.AddCleanup(new([64]byte), exitOnceLive, limit) // The next collection frees it.
}

// nativeCode validates and compiles a module. The code is nil where wazero can only interpret.
func nativeCode(module []byte) ([]byte, error) {
	r, err := NewRuntime()
	if err != nil {
		return nil, err
	}
	code, err := r.compile(experimental.WithCompilationWorkers(context.Background(), runtime.GOMAXPROCS(0)), module)
	if err != nil {
		return nil, fmt.Errorf("%sit is not valid WebAssembly 2.0: %.500s", refusalMark, err)
	}
	return code, nil
}
