package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestSidesTakeTurnsAndTheMedianCounts(t *testing.T) {
	var turns string
	playing := func(label string, figures ...float64) side {
		return func(context.Context, string) (float64, error) {
			turns += label
			return figures[strings.Count(turns, label)-1], nil
		}
	}
	r := row{name: "r", per: "event", rate: true, goal: 6, ours: playing("o", 90, 2, 1), peer: playing("p", 10, 11, 9)}
	res, err := r.measure(t.Context(), 3, t.TempDir())
	if err != nil || turns != "oppoop" {
		t.Fatal(turns, err)
	}
	var out strings.Builder
	if err := res.print(&out, false); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(strings.Fields(out.String()), " "); got != "r 500000 100000 events/s 5.00× 6× missed" {
		t.Errorf("got %q", got)
	}
}

func TestAMissingPeerIsNotRunAndABrokenOneFails(t *testing.T) {
	returning := func(err error) side { return func(context.Context, string) (float64, error) { return 1, err } }
	r := row{ours: returning(nil), peer: returning(fmt.Errorf("%w: install it", errNotInstalled))}
	res, err := r.measure(t.Context(), 2, t.TempDir())
	if err != nil || res.Ours == nil || res.Peer != nil || res.Ratio != nil || !strings.Contains(res.Note, "install it") {
		t.Errorf("got %+v, %v", res, err)
	}
	r.peer = returning(errors.New("broken"))
	if _, err := r.measure(t.Context(), 2, t.TempDir()); err == nil {
		t.Error("a broken peer passed")
	}
}

func TestChoose(t *testing.T) {
	all := []row{{name: "b", order: 2}, {name: "c", order: 3}, {name: "a", order: 1}}
	if got, err := choose(all, []string{"c", "a"}); err != nil || len(got) != 2 || got[0].name != "a" {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := choose(all, []string{"d"}); err == nil || !strings.Contains(err.Error(), "a, b, c") {
		t.Errorf("got %v", err)
	}
}
