package stream_test

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

func TestTextThatEscapesPastTheLimitIsRefusedUnencoded(t *testing.T) {
	s := open(t, stream.Config{Store: stream.NewMemoryStore()})
	e := core.NewObservation("note", strings.Repeat("\x01", 3<<20), nil)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := s.Append(e)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, core.ErrTooLarge) || used > core.MaxEventSize {
		t.Errorf("%v, after allocating %d bytes", err, used)
	}
}
