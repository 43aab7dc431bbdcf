package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"charm.land/lipgloss/v2"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/stream"
)

// A printer shows events on stdout. Nothing is sure to be seen before flush.
type printer interface {
	print(e core.Event)
	flush() error
}

// jsonLines prints events as the log has them.
type jsonLines struct{ out *bufio.Writer }

func newJSONLines() jsonLines { return jsonLines{bufio.NewWriterSize(os.Stdout, 64<<10)} }

func (p jsonLines) print(e core.Event) {
	_, _ = p.out.Write(append(e.AppendJSON(p.out.AvailableBuffer()), '\n'))
}

func (p jsonLines) flush() error { return p.out.Flush() }

// Unless it is full, a timeline shows this much of each event.
const (
	excerptLines = 8
	excerptWidth = 240
)

// timeline prints a row for each event.
type timeline struct {
	out     *bufio.Writer
	colour  bool
	full    bool
	started bool
	// asked holds when recent open actions were made; lookup finds older ones.
	asked  map[int64]time.Time
	lookup func(id int64) time.Time
}

func newTimeline(ctx context.Context, store stream.Store, session string) *timeline {
	return &timeline{
		out: bufio.NewWriterSize(os.Stdout, 64<<10), colour: wantsColour(os.Stdout), asked: map[int64]time.Time{},
		lookup: func(id int64) time.Time {
			e, _ := stream.EventAt(ctx, store, session, id)
			return e.Time
		},
	}
}

const rowFormat = "%4s  %-11s  %5s  %-13s  %-17s  %6s  "

// line prints one line, in a style if there is one.
func (t *timeline) line(style *lipgloss.Style, text string) {
	if text = strings.TrimRight(text, " "); t.colour && style != nil {
		text = style.Render(text)
	}
	_, _ = t.out.WriteString(text)
	_ = t.out.WriteByte('\n')
}

func (t *timeline) print(e core.Event) {
	if !t.started {
		t.started = true
		t.line(&faint, fmt.Sprintf(rowFormat, "ID", "SOURCE", "CAUSE", "KIND", "HANDLER", "TIME")+"DETAIL")
	}
	var style *lipgloss.Style
	most, width := excerptLines, excerptWidth
	if e.Action != "" {
		style = &actionStyle
	} else if e.Err() != nil {
		style, most, width = &errorStyle, 10*most, 10*width
	}
	if t.full {
		most, width = 0, core.MaxEventSize
	}
	cause := "-"
	if e.Cause.Valid {
		cause = strconv.FormatInt(e.Cause.ID, 10)
	}
	lead := fmt.Sprintf(rowFormat, strconv.FormatInt(e.ID, 10), plain.Line(string(e.Source), 20), cause,
		plain.Line(e.Kind(), 64), plain.Line(e.Handler, 64), t.took(e))
	if e.Agent != "" {
		lead += "[" + plain.Line(e.Agent, 64) + "] "
	}
	for _, text := range excerpt(describe(e), most) {
		t.line(style, lead+displayLine(text, width))
		lead = "      │ "
	}
}

// took returns how long the action that e answers took.
func (t *timeline) took(e core.Event) string {
	if e.NeedsAnswer() {
		if len(t.asked) > 4096 {
			clear(t.asked)
		}
		t.asked[e.ID] = e.Time
	}
	if e.Action != "" || !e.Cause.Valid {
		return ""
	}
	asked, ok := t.asked[e.Cause.ID]
	if delete(t.asked, e.Cause.ID); !ok {
		asked = t.lookup(e.Cause.ID)
	}
	if asked.IsZero() || e.Time.Before(asked) {
		return ""
	}
	return brief(e.Time.Sub(asked))
}

func (t *timeline) flush() error { return t.out.Flush() }
