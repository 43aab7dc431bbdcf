//go:build linux

// Package campaign runs real hosts under seeded faults, and checks the guarantees
// against what they leave behind. It is short by default, and long by flags:
//
//	go test ./internal/campaign -v -timeout 1h -seed 7 -kills 1000 -actions 1000000 -hosts 8
//
// It is faster with TMPDIR=/dev/shm, and a kill cannot tell that from a disk.
//
// A campaign is made of rounds. Each has fresh sessions, so that logs stay short,
// and several hosts in turn: all but the last are killed. The seed fixes the work
// and the faults; how they interleave is up to the machine.
package campaign

import (
	"bufio"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ohfw/ohfw/internal/testenv"
)

var (
	seed    = flag.Uint64("seed", 1, "chooses the work and the faults")
	kills   = flag.Int("kills", 10, "kill a host at least this often")
	actions = flag.Int("actions", 4000, "run at least this many actions")
	hosts   = flag.Int("hosts", 2*runtime.GOMAXPROCS(0), "how many hosts run side by side")
)

const (
	patience      = 90 * time.Second // anything that takes longer hangs
	orderVariable = "CAMPAIGN_ORDER"
)

// passedEvent excuses a subscriber that timed out or was killed three times at one event.
var passedEvent = regexp.MustCompile(`passed event \d+ after \d+ attempts: plugin`)

var runtimes = []string{"process", "wasm"}

func TestMain(m *testing.M) {
	if text := os.Getenv(orderVariable); text != "" {
		var o order
		must(json.Unmarshal([]byte(text), &o))
		runHost(o)
		return
	}
	m.Run()
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

type campaign struct {
	t   *testing.T
	dir string

	mu                     sync.Mutex
	rounds                 int
	killsLeft, actionsLeft int // less what running rounds plan to do
	figures                map[string]int
}

func TestCampaign(t *testing.T) {
	testenv.Need(t, "bash")
	c := &campaign{t: t, dir: t.TempDir(), killsLeft: *kills, actionsLeft: *actions, figures: map[string]int{}}
	c.build()
	began := time.Now()
	var wg sync.WaitGroup
	for range *hosts {
		wg.Go(func() {
			for r := c.nextRound(); r != nil; r = c.nextRound() {
				r.play()
				c.record(r)
			}
		})
	}
	wg.Wait()

	var table strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c.figures)) {
		fmt.Fprintf(&table, "%10d  %s\n", c.figures[name], name)
	}
	t.Logf("seed %d, %d rounds in %v:\n%s", *seed, c.rounds, time.Since(began).Round(time.Second), &table)
	for _, name := range []string{
		"fault: host killed", "fault: plugin killed", "fault: plugin frozen", "fault: writes limited", "fault: reload",
		"done: native", "done: process", "done: wasm", "done: run", "acknowledged events checked", "hosts checked for leaks",
	} {
		if c.figures[name] == 0 && !t.Failed() {
			t.Errorf("the campaign never came to %q", name)
		}
	}
}

// build compiles the guest for each runtime, and makes the home that all hosts share.
func (c *campaign) build() {
	run := func(env []string, args ...string) {
		cmd := exec.Command("go", args...)
		cmd.Env = append(os.Environ(), env...)
		if out, err := cmd.CombinedOutput(); err != nil {
			c.t.Fatalf("%v: %s", err, out)
		}
	}
	module := filepath.Join(c.dir, "wasm")
	run(nil, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(c.dir, "process"), "./testdata/guest")
	run([]string{"GOOS=wasip1", "GOARCH=wasm"}, "build", "-buildvcs=false", "-ldflags=-s -w", "-buildmode=c-shared", "-trimpath", "-o", module, "./testdata/guest")
	// Compiling is slow under the race detector.
	run(nil, "run", "-race=false", "../../plugins/wasm/internal/precompile", module)
	cache := filepath.Join(c.dir, "home", "cache")
	must(os.MkdirAll(cache, 0o700))
	must(os.Symlink(filepath.Join(testenv.CacheDir(), "wasm"), filepath.Join(cache, "wasm")))
}

// round is a set of sessions, and what their hosts reported.
type round struct {
	*campaign
	number  int
	dir     string
	random  *rand.Rand
	kills   int
	planned int // actions
	marks   []uint64

	counts  map[string]int
	acks    []ack
	effects map[string]int // by token
	passed  int            // events that a subscriber's plugin failed at until they were passed
}

func (c *campaign) nextRound() *round {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.t.Failed() || c.killsLeft <= 0 && c.actionsLeft <= 0 {
		return nil
	}
	c.rounds++
	r := &round{
		campaign: c, number: c.rounds, dir: filepath.Join(c.dir, fmt.Sprint("round-", c.rounds)),
		random: rand.New(rand.NewPCG(*seed, uint64(c.rounds))), counts: map[string]int{}, effects: map[string]int{},
		kills: min(max(*kills / *hosts, 5), 10),
	}
	r.planned = min(max(r.kills**actions/max(*kills, 1), 2*lastActions), 20*lastActions)
	c.killsLeft -= r.kills
	c.actionsLeft -= r.planned
	return r
}

func (c *campaign) record(r *round) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.actionsLeft += r.planned - r.counts["actions"]
	for name, n := range r.counts {
		c.figures[name] += n
	}
}

func (r *round) failf(format string, args ...any) {
	if r.counts["violations"]++; r.counts["violations"] <= 5 {
		r.t.Errorf("seed %d, round %d: %s", *seed, r.number, fmt.Sprintf(format, args...))
	}
}

func (r *round) play() {
	for _, name := range []string{"workspace", "tmp", "process", "wasm"} {
		must(os.MkdirAll(filepath.Join(r.dir, name), 0o700))
	}
	for _, name := range runtimes {
		must(os.Link(filepath.Join(r.campaign.dir, name), filepath.Join(r.dir, name, "entry")))
		writeManifest(r.dir, name, 0)
	}
	for life := range r.kills {
		r.live(life, false)
		r.tear()
	}
	r.live(r.kills, true)
	if left := awaitMarked(r.marks); len(left) > 0 {
		r.failf("processes outlived their host: %q", left)
	}
	r.verify()
	if r.counts["violations"] == 0 {
		must(os.RemoveAll(r.dir))
	} else if kept, err := os.MkdirTemp("", "campaign"); err == nil && os.Rename(r.dir, filepath.Join(kept, "round")) == nil {
		r.t.Logf("round %d is kept in %s", r.number, kept)
	}
}

// live runs one host. Unless it is the last, it is killed: as it starts, or after some actions.
func (r *round) live(life int, last bool) {
	o := order{Home: filepath.Join(r.campaign.dir, "home"), Dir: r.dir, Life: life, Seed: r.random.Uint64(), Mark: 1<<50 + rand.Uint64N(1<<50), Last: last}
	r.marks = append(r.marks, o.Mark)
	text, _ := json.Marshal(o)
	self, err := os.Executable()
	must(err)
	var log bytes.Buffer
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), orderVariable+"="+string(text), "TMPDIR="+filepath.Join(r.dir, "tmp"), "GOGC=400", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stderr = &log
	reports, err := cmd.StdoutPipe()
	must(err)
	must(cmd.Start())

	delay, quota := time.Duration(r.random.IntN(2000))*time.Microsecond, 1+r.random.IntN(2*(r.planned-lastActions)/r.kills)
	kill := func() { _ = cmd.Process.Kill() }
	if !last && r.random.IntN(8) == 0 {
		time.AfterFunc(50*delay, kill)
	}
	hung := time.AfterFunc(3*patience, func() { _ = cmd.Process.Signal(syscall.SIGQUIT) })
	defer hung.Stop()
	for lines := bufio.NewScanner(reports); lines.Scan(); {
		if r.hear(lines.Text()) {
			if quota--; quota == 0 && !last {
				time.AfterFunc(delay, kill)
			}
		}
	}
	err = cmd.Wait()
	r.passed += len(passedEvent.FindAll(log.Bytes(), -1))
	switch status := cmd.ProcessState.Sys().(syscall.WaitStatus); {
	case !last && status.Signal() == syscall.SIGKILL:
		r.counts["fault: host killed"]++
	case !last || err != nil:
		must(os.WriteFile(filepath.Join(r.dir, fmt.Sprint("stderr-", life)), log.Bytes(), 0o600))
		r.failf("host %d ended with %v:\n%s", life, err, log.Bytes()[max(log.Len()-4000, 0):])
	}
}

// tear sometimes leaves what a kill in the middle of a write would, which is too brief to hit.
func (r *round) tear() {
	session, cut := sessionID(r.random.IntN(4*sessions)), 1+r.random.IntN(40)
	file, err := os.OpenFile(filepath.Join(r.dir, "events", session, "events.jsonl"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return
	}
	defer file.Close()
	_, err = file.WriteString(`{"id":9,"timestamp":"2027-01-02T10:00:00.000001Z"`[:cut])
	must(err)
	r.counts["fault: torn line"]++
}
