package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/textfile"
)

// script yields actions, and ends after an error.
type script = iter.Seq2[core.Event, error]

// openScript checks a script file whole. Standard input is read as it arrives.
func openScript(path string) (script, error) {
	if path == "-" {
		return readScript("stdin", textfile.NewReader(os.Stdin)), nil
	}
	data, err := textfile.Read(path)
	if err != nil {
		return nil, usagef("cannot read the script: %w", err)
	}
	text := string(data)
	for _, err := range readScript(path, strings.NewReader(text)) {
		if err != nil {
			return nil, err
		}
	}
	return readScript(path, strings.NewReader(text)), nil
}

func readScript(name string, r io.Reader) script {
	return func(yield func(core.Event, error) bool) {
		lines := textfile.Lines(r, core.MaxEventSize-1024) // The rest is for the id, time and source.
		n := 1
		for ; lines.Scan(); n++ {
			if strings.TrimSpace(lines.Text()) == "" {
				continue
			}
			action, err := parseAction(lines.Text())
			if err != nil {
				err = &textfile.Error{Path: name, Line: n, Cause: err.Error() + `; each line is one action, such as {"action":"run","args":{"command":"ls"}}`}
			}
			if !yield(action, err) || err != nil {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(core.Event{}, &textfile.Error{Path: name, Line: n, Cause: "the line is over the limit of 16 MiB for one event; pass large data in a file"})
		} else if err != nil {
			yield(core.Event{}, fmt.Errorf("%s: %w", name, err))
		}
	}
}

// parseAction reads one line. A line copied from a log loses its place there.
func parseAction(line string) (core.Event, error) {
	e, err := core.ParseEvent(line)
	switch {
	case err != nil:
		return e, err
	case e.Observation != "":
		return e, errors.New("this is an observation")
	case e.Source == "":
		e.Source = core.SourceAgent
	case e.Source != core.SourceAgent && e.Source != core.SourceUser && e.Source != core.SourceEnvironment:
		return e, fmt.Errorf(`the source is %.40q, not "agent", "user" or "environment"`, e.Source)
	}
	return core.Event{Source: e.Source, Action: e.Action, Args: e.Args, Timeout: e.Timeout, More: e.More, Masked: e.Masked}.Normalize()
}
