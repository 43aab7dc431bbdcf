// Command bench measures ohfw against peers that do the same work in the same
// run. README.md describes the rows and how to install the peers.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A row compares ohfw with a peer. Each row's file registers it in init.
type row struct {
	name string
	// order places the row in the table, lowest first.
	order int
	// per names one operation, such as "event" or "call".
	per string
	// rate shows operations per second instead of microseconds for each.
	rate bool
	// goal is the ratio that ohfw means to reach.
	goal       float64
	peerName   string
	ours, peer side
}

// A side does a row's work once and returns the microseconds that one operation
// took, leaving out its set-up. It checks that the work was really done. dir is
// an empty folder, whose parent lasts through all repeats and can hold builds.
type side func(ctx context.Context, dir string) (micros float64, err error)

// errNotInstalled, wrapped with the remedy, marks a side that cannot run on this machine.
var errNotInstalled = errors.New("not installed")

var rows []row

func register(r row) { rows = append(rows, r) }

// since returns the microseconds that each of n operations took.
func since(start time.Time, n int) float64 {
	return float64(time.Since(start).Nanoseconds()) / 1e3 / float64(n)
}

// timeEach warms op up with a tenth of n calls, and then times n.
func timeEach(n int, op func() error) (float64, error) {
	var start time.Time
	for i := -n / 10; i < n; i++ {
		if i == 0 {
			start = time.Now()
		}
		if err := op(); err != nil {
			return 0, err
		}
	}
	return since(start, n), nil
}

// result is a row's figures. A side that was not run has none, and then neither has the ratio.
type result struct {
	Name     string   `json:"name"`
	Ours     *float64 `json:"ours"`
	Peer     *float64 `json:"peer"`
	Unit     string   `json:"unit"`
	Ratio    *float64 `json:"ratio"` // above 1 means that ohfw is ahead
	Goal     float64  `json:"goal"`
	PeerName string   `json:"peer_name"`
	Note     string   `json:"note,omitempty"`
}

func main() {
	asJSON := flag.Bool("json", false, "print one JSON object for each row")
	repeats := flag.Int("repeats", 5, "runs of each side, whose median is shown")
	dir := flag.String("dir", "", "where to write logs; it should be on a real disk (default: the temporary folder)")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: go -C bench run . [flags] [ROW...]")
		flag.PrintDefaults()
	}
	flag.Parse()
	chosen, err := choose(rows, flag.Args())
	if err == nil && *repeats < 1 {
		err = errors.New("-repeats must be at least 1")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ok := run(ctx, chosen, *repeats, *dir, *asJSON)
	stop()
	if !ok {
		os.Exit(1)
	}
}

// run prints each row as it finishes, and reports whether all ran without error.
func run(ctx context.Context, chosen []row, repeats int, dir string, asJSON bool) (ok bool) {
	if !asJSON {
		fmt.Printf(columns, "ROW", "OURS", "PEER", "UNIT", "RATIO", "GOAL", "", "AGAINST")
	}
	ok = true
	for _, r := range chosen {
		res, err := r.measure(ctx, repeats, dir)
		if err == nil {
			err = res.print(os.Stdout, asJSON)
		}
		if err != nil {
			fmt.Fprintf(os.Stderr, "bench: %s: %v\n", r.name, err)
			ok = false
		}
	}
	return ok
}

// choose returns the named rows, or all of them, in the table's order.
func choose(all []row, names []string) ([]row, error) {
	all = slices.SortedFunc(slices.Values(all), func(a, b row) int {
		return cmp.Or(a.order-b.order, strings.Compare(a.name, b.name))
	})
	var known []string
	for _, r := range all {
		known = append(known, r.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no row %q; flags come first, and the rows are %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(all, func(r row) bool { return len(names) > 0 && !slices.Contains(names, r.name) }), nil
}

// measure runs the two sides in turn, swapping which goes first, so that a change in the machine's load touches both.
func (r row) measure(ctx context.Context, repeats int, parent string) (result, error) {
	res := result{Name: r.name, Unit: "µs/" + r.per, Goal: r.goal, PeerName: r.peerName}
	root, err := os.MkdirTemp(parent, "ohfw-bench-")
	if err != nil {
		return res, err
	}
	defer os.RemoveAll(root)

	sides, labels := [2]side{r.ours, r.peer}, [2]string{"ohfw", r.peerName}
	var samples [2][]float64
	for turn := range 2 * repeats {
		i := (turn + 1) / 2 % 2
		if sides[i] == nil {
			continue
		}
		micros, err := runSide(ctx, sides[i], root)
		switch {
		case errors.Is(err, errNotInstalled):
			sides[i], res.Note = nil, err.Error()
		case err != nil:
			return res, fmt.Errorf("%s: %w", labels[i], err)
		default:
			samples[i] = append(samples[i], micros)
		}
	}

	res.Ours, res.Peer = median(samples[0]), median(samples[1])
	if res.Ours != nil && res.Peer != nil {
		res.Ratio = new(*res.Peer / *res.Ours)
	}
	if r.rate {
		res.Unit = r.per + "s/s"
		for _, figure := range []*float64{res.Ours, res.Peer} {
			if figure != nil {
				*figure = 1e6 / *figure
			}
		}
	}
	return res, nil
}

func runSide(ctx context.Context, s side, root string) (float64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp(root, "")
	if err != nil {
		return 0, err
	}
	runtime.GC() // one side's garbage is not the other's cost
	return s(ctx, dir)
}

func median(samples []float64) *float64 {
	if len(samples) == 0 {
		return nil
	}
	slices.Sort(samples)
	return new((samples[len(samples)/2] + samples[(len(samples)-1)/2]) / 2)
}

const columns = "%-18s %10s %10s  %-14s %8s %6s  %-6s  %s\n"

func (r result) print(w io.Writer, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(w).Encode(r)
	}
	ratio, verdict, against := "-", "", r.PeerName
	if r.Ratio != nil {
		ratio, verdict = fmt.Sprintf("%.2f×", *r.Ratio), "met"
		if *r.Ratio < r.Goal {
			verdict = "missed"
		}
	}
	if r.Note != "" {
		against += " (" + r.Note + ")"
	}
	_, err := fmt.Fprintf(w, columns, r.Name, figure(r.Ours), figure(r.Peer), r.Unit, ratio, fmt.Sprintf("%g×", r.Goal), verdict, against)
	return err
}

func figure(f *float64) string {
	switch {
	case f == nil:
		return "not run"
	case *f < 100:
		return fmt.Sprintf("%.1f", *f)
	}
	return fmt.Sprintf("%.0f", *f)
}
