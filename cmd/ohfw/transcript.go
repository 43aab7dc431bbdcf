package main

import (
	"bufio"
	"fmt"
	"os"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
)

// transcript prints an agent's work for a person to read.
type transcript struct{ out *bufio.Writer }

func newTranscript() *transcript { return &transcript{bufio.NewWriter(os.Stdout)} }

func (t *transcript) print(e core.Event) {
	if e.ID != core.NoID {
		_, _ = fmt.Fprintln(t.out, plain.Line(e.Kind(), 64), plain.Text(describe(e)))
	}
}

func (t *transcript) flush() error { return t.out.Flush() }
