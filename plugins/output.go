package plugins

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/internal/secret"
	"github.com/ohfw/ohfw/internal/wire"
)

// A plugin's logging and printing are bounded together.
const (
	maxLine      = 4 << 10
	maxLogAttrs  = 16
	outputBudget = 256 << 10 // bytes in each window
	outputWindow = 10 * time.Second
	lineCost     = 128 // what the logger adds
)

// output passes what a plugin logs and prints to the host's log.
type output struct {
	log  *slog.Logger
	hide func(string) string

	mu    sync.Mutex
	since time.Time
	spent int
}

// spend reports whether the budget covers a line, and warns when it runs out.
func (o *output) spend(size int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.since) > outputWindow {
		o.since, o.spent = time.Now(), 0
	}
	if o.spent > outputBudget {
		return false
	}
	if o.spent += size + lineCost; o.spent > outputBudget {
		o.log.Warn("the plugin writes too much; dropping its output for up to " + outputWindow.String())
	}
	return o.spent <= outputBudget
}

// record answers wire.OpLog.
func (o *output) record(ctx context.Context, session string, ask wire.Message) {
	var level slog.Level
	if level.UnmarshalText([]byte(wire.Field(ask, 1))) != nil {
		level = slog.LevelInfo
	}
	ask = ask[:min(len(ask), 3+2*maxLogAttrs)]
	size := 0
	for _, field := range ask {
		size += min(len(field), maxLine)
	}
	if !o.log.Enabled(ctx, level) || !o.spend(size) {
		return
	}
	clean := func(text string) string { return plain.Line(o.hide(text), maxLine) }
	var attrs []slog.Attr
	if session != "" {
		attrs = append(attrs, slog.String("session", session))
	}
	for i := 3; i+1 < len(ask); i += 2 {
		name := clean(ask[i])
		switch name {
		case "plugin", "session", slog.TimeKey, slog.LevelKey, slog.MessageKey, slog.SourceKey:
			name += "_" // the host's own
		}
		attrs = append(attrs, slog.String(name, clean(ask[i+1])))
	}
	o.log.LogAttrs(ctx, level, clean(wire.Field(ask, 2)), attrs...)
}

// printed masks and logs what a guest prints.
type printed struct {
	mu     sync.Mutex
	masked *secret.Writer
	lines  printer
}

func newPrinted(out *output, mask *secret.Set) *printed {
	p := &printed{lines: printer{output: out}}
	p.masked = mask.NewWriter(&p.lines)
	return p
}

func (p *printed) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.masked.Write(text)
}

// flush logs a last line that has no end.
func (p *printed) flush() {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.masked.Flush() // A printer never fails.
	p.lines.flush()
}

// printer logs printed text, line by line. Its secrets must be hidden already,
// and calls must not overlap.
type printer struct {
	*output
	partial []byte
}

func (p *printer) Write(text []byte) (int, error) {
	for piece := range bytes.Lines(text) {
		p.partial = append(p.partial, piece[:min(len(piece), maxLine+1-len(p.partial))]...)
		if piece[len(piece)-1] == '\n' {
			p.flush()
		}
	}
	return len(text), nil
}

func (p *printer) flush() {
	if line := bytes.TrimRight(p.partial, "\r\n"); len(line) > 0 && p.spend(len(line)) {
		p.log.Info(plain.Line(strings.ReplaceAll(string(line), "\t", "    "), maxLine))
	}
	p.partial = p.partial[:0]
}
