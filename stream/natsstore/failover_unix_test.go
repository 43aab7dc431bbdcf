//go:build unix

package natsstore_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

const (
	workerVariable = "OHFW_TEST_NATS_WORKER"
	sessions       = 8
)

func TestMain(m *testing.M) {
	if args := strings.Fields(os.Getenv(workerVariable)); len(args) > 0 {
		fmt.Fprintln(os.Stderr, work(args[0], args[1], args[2]))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// work is a node that runs actions in its sessions without pause. A "first" one
// opens new sessions, and any other takes over abandoned ones. It prints each
// side effect, each acknowledged answer, and why each session ended.
func work(url, prefix, role string) error {
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); os.Exit(0) }()
	ctx := context.Background()
	store, err := natsstore.Open(ctx, natsstore.Config{URL: url, Prefix: prefix, Replicas: 3, LeaseTimeout: 2 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	store.Serve(silence)
	var r registry.Registry
	err = r.Add(registry.Plugin{Name: "test", Handlers: []registry.Handler{{
		Spec: core.Spec{Kind: "pay"},
		Handler: core.HandlerFunc(func(ctx context.Context, c *core.Call) (core.Result, error) {
			fmt.Println("effect", c.Session, c.ID, c.Args.String("what"))
			time.Sleep(5 * time.Millisecond)
			return core.Result{Content: c.Args.String("what")}, store.Bucket(c.Session, "kv").Put(ctx, "last", fmt.Append(nil, c.ID))
		}),
	}}})
	if err != nil {
		return err
	}
	run := func(session string) error {
		s, err := stream.Open(ctx, stream.Config{Store: store, Session: session})
		if err != nil {
			return err
		}
		d, err := r.Attach(ctx, s, "")
		for n := 0; err == nil; n++ {
			var answer core.Event
			if answer, err = d.Do(ctx, core.NewAction(core.SourceAgent, "pay", map[string]string{"what": fmt.Sprint(store.Node().ID, n)})); err == nil {
				fmt.Println("acknowledged", session, answer.ID, answer.Content)
			}
		}
		return err
	}
	start := func(session string) {
		if err := run(session); errors.Is(err, natsstore.ErrLost) {
			fmt.Println("lost", session, 0, "-")
		} else if !errors.Is(err, stream.ErrLocked) {
			fmt.Println("failed", session, err)
		}
	}
	if role == "first" {
		for i := range sessions {
			go start(fmt.Sprint("s", i))
		}
		select {}
	}
	for session, err := range store.Abandoned(ctx) {
		if err == nil {
			go start(session)
		}
	}
	return errors.New("the watch ended")
}

// A report is a line that a worker printed.
type report struct {
	kind, session string
	id            int64
	what          string
}

type worker struct {
	*exec.Cmd
	done    chan struct{}
	mu      sync.Mutex
	reports []report
}

func startWorker(t *testing.T, cfg natsstore.Config, role string) *worker {
	w := &worker{Cmd: exec.Command(os.Args[0]), done: make(chan struct{})}
	w.Env, w.Stderr = append(os.Environ(), workerVariable+"="+cfg.URL+" "+cfg.Prefix+" "+role), os.Stderr
	_, err := w.StdinPipe()
	must(t, err)
	out, err := w.StdoutPipe()
	must(t, err)
	must(t, w.Start())
	t.Cleanup(w.kill)
	go func() {
		defer close(w.done)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var r report
			if _, err := fmt.Sscan(lines.Text(), &r.kind, &r.session, &r.id, &r.what); err != nil {
				t.Errorf("a worker says: %s", lines.Text())
			}
			w.mu.Lock()
			w.reports = append(w.reports, r)
			w.mu.Unlock()
		}
		_ = w.Wait()
	}()
	return w
}

func (w *worker) kill() { _ = w.Process.Kill(); <-w.done }

// await waits until every session has n further reports of a kind, or n in all if the kind is "lost".
func (w *worker) await(t *testing.T, kind string, n int) {
	t.Helper()
	w.mu.Lock()
	from := len(w.reports)
	w.mu.Unlock()
	if kind == "lost" {
		from = 0
	}
	counts, ready := map[string]int{}, 0
	eventually(t, "every session is "+kind, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		for ; from < len(w.reports); from++ {
			if r := w.reports[from]; r.kind == kind {
				if counts[r.session]++; counts[r.session] == n {
					ready++
				}
			}
		}
		return ready == sessions || t.Failed()
	})
}

// audit kills the workers, settles their sessions, and holds the logs against what the workers saw.
func audit(t *testing.T, store stream.Store, workers ...*worker) {
	for _, w := range workers {
		w.kill()
	}
	logs := map[string][]core.Event{}
	for i := range sessions {
		s := takeOver(t, store, fmt.Sprint("s", i))
		d, err := new(registry.Registry).Attach(t.Context(), s, "")
		must(t, err)
		d.Close()
		must(t, s.Close(t.Context()))
		log, answers := history(t, store, s.Session()), map[int64]int{}
		for _, e := range log {
			if e.Cause.Valid {
				answers[e.Cause.ID]++
			}
		}
		stored, err := store.Bucket(s.Session(), "kv").Get(t.Context(), "last")
		must(t, err)
		last, _ := strconv.ParseInt(string(stored), 10, 64)
		for _, e := range log {
			if e.Cause.Valid && e.Err() == nil && e.Cause.ID > last {
				t.Errorf("%s: the value is that of action %d, though %d has replaced it", s.Session(), last, e.Cause.ID)
			}
			if e.NeedsAnswer() && answers[e.ID] != 1 {
				t.Errorf("%s: action %d has %d answers", s.Session(), e.ID, answers[e.ID])
			}
		}
		logs[s.Session()] = log
	}
	happened := map[[2]string]bool{}
	for _, w := range workers {
		for _, r := range w.reports {
			var e core.Event
			if log := logs[r.session]; r.id < int64(len(log)) {
				e = log[r.id]
			}
			switch key := [2]string{r.session, r.what}; {
			case r.kind == "acknowledged" && e.Content != r.what:
				t.Errorf("%v is not in the log", r)
			case r.kind == "effect" && (happened[key] || e.Args.String("what") != r.what):
				t.Errorf("%v happened twice, or without its action", r)
			case r.kind == "effect":
				happened[key] = true
			}
		}
	}
}

func TestFailover(t *testing.T) {
	t.Parallel()
	c := natstest.New(t, natstest.Config{Servers: 3})
	begin := func(t *testing.T) (natsstore.Config, *natsstore.Store, *worker) {
		cfg := settings(c)
		store := connect(t, cfg)
		first := startWorker(t, cfg, "first")
		first.await(t, "acknowledged", 10)
		return cfg, store, first
	}
	t.Run("replicas", func(t *testing.T) {
		cfg := settings(c)
		cfg.Replicas = 5
		refused(t, cfg, "nats.replicas is 5")
		for _, cfg.Replicas = range []int{1, 3, 1} {
			connect(t, cfg)
		}
		log, err := client(t, c.URL).Stream(t.Context(), cfg.Prefix+"_log")
		if err != nil || log.CachedInfo().Config.Replicas != 3 {
			t.Errorf("the replicas were not raised and kept: %v", err)
		}
	})
	t.Run("the owner is killed", func(t *testing.T) {
		cfg, store, first := begin(t)
		second := startWorker(t, cfg, "second")
		first.kill()
		second.await(t, "acknowledged", 10)
		audit(t, store, first, second)
	})
	t.Run("the owner freezes and thaws", func(t *testing.T) {
		cfg, store, first := begin(t)
		second := startWorker(t, cfg, "second")
		must(t, first.Process.Signal(syscall.SIGSTOP))
		second.await(t, "acknowledged", 10)
		must(t, first.Process.Signal(syscall.SIGCONT))
		first.await(t, "lost", 1)
		second.await(t, "acknowledged", 10)
		audit(t, store, first, second)
	})
	t.Run("the stream's leader is killed", func(t *testing.T) {
		cfg, store, first := begin(t)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		followed := make(chan core.Event, 1<<14)
		go func() {
			defer close(followed)
			for e, err := range store.Follow(ctx, "s0", 0) {
				if err == nil {
					followed <- e
				}
			}
		}()
		leader, err := c.Leader(cfg.Prefix + "_log")
		must(t, err)
		leader.Kill()
		first.await(t, "acknowledged", 20)
		audit(t, store, first)
		for _, want := range history(t, store, "s0") {
			if got := <-followed; got != want {
				t.Fatalf("the follower got %+v, want %+v", got, want)
			}
		}
	})
}
