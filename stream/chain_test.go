package stream_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

func TestChain(t *testing.T) {
	s := open(t, stream.Config{Store: stream.NewMemoryStore()})
	for _, line := range []string{
		`{"id":0,"source":"user","action":"message"}`,
		`{"id":1,"source":"environment","about":0,"observation":"agent_state_changed"}`,
		`{"id":2,"source":"agent","cause":0,"action":"run"}`,
		`{"id":3,"source":"environment","about":2,"observation":"guard_verdict"}`,
		`{"id":4,"source":"user","action":"think"}`,
		`{"id":5,"source":"user","about":2,"action":"change_agent_state"}`,
		`{"id":6,"source":"environment","cause":2,"observation":"run"}`,
		`{"id":7,"source":"agent","cause":6,"action":"finish"}`,
	} {
		e, _ := core.ParseEvent(line)
		if _, err := s.Append(e); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		id    int64
		depth int
		want  string
	}{
		{0, 0, "[0]"}, {1, 0, "[1]"}, {2, 0, "[0 2 3 5 6]"}, {3, 0, "[0 2 3 5 6]"}, {5, 0, "[0 2 3 5 6]"},
		{6, 0, "[0 2 3 5 6]"}, {4, 0, "[4]"}, {7, 0, "[0 2 3 5 6 7]"}, {7, 2, "[6 7]"},
	} {
		var got []int64
		for e, err := range stream.Chain(t.Context(), s.Store(), "s", c.id, c.depth) {
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, e.ID)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("the chain of %d to depth %d is %v, want %s", c.id, c.depth, got, c.want)
		}
	}
	if _, err := stream.EventAt(t.Context(), s.Store(), "s", 8); !errors.Is(err, stream.ErrNotFound) {
		t.Errorf("an event past the end gave %v", err)
	}
}
