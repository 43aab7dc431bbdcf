package process

import (
	"regexp"
	"strings"
)

const (
	tailSize  = 128 << 10 // enough to hold a crash's first line behind its stack traces
	quoteSize = 3 << 10
)

// tail passes on what a process prints, and keeps the end of it for errors.
type tail struct {
	guest *Guest
	text  []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.guest.outputMu.Lock()
	defer t.guest.outputMu.Unlock()
	if t.text = append(t.text, p...); len(t.text) > 2*tailSize {
		t.text = append(t.text[:0], t.text[len(t.text)-tailSize:]...)
	}
	if out := t.guest.cfg.Output; out != nil {
		_, _ = out.Write(p) // A failing log must not stop the plugin.
	}
	return len(p), nil
}

var crashStart = regexp.MustCompile(`(?m)^(panic: |fatal error: |Traceback |thread '.*panicked)`)

// runtimeNoise matches what a Go stack trace says of the runtime's own frames and of addresses.
var runtimeNoise = regexp.MustCompile(`(?m)^runtime\.\S+\(.*\n\t.*\n| (\+0x[0-9a-f]+ )?fp=0x.*$`)

// quote returns the start of the last crash report, or else the last lines.
func (t *tail) quote() string {
	t.guest.outputMu.Lock()
	text := string(t.text)
	t.guest.outputMu.Unlock()
	if hide := t.guest.cfg.Hide; hide != nil {
		text = hide(text)
	}
	from := max(0, len(text)-quoteSize)
	if reports := crashStart.FindAllStringIndex(text, -1); reports != nil {
		from = reports[len(reports)-1][0]
	}
	text = runtimeNoise.ReplaceAllString(text[from:], "")
	if text = strings.TrimSpace(text[:min(len(text), quoteSize)]); text == "" {
		return ""
	}
	return ". It printed:\n" + strings.ToValidUTF8(text, "?")
}
