package browser

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/chromedp/cdproto"
	"github.com/chromedp/cdproto/page"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/plugins/sdk"
)

const (
	maxFrames = 30
	// frameWait is how long all of a page's frames together have to answer.
	frameWait = 3 * time.Second
	// headRoom is the part of an answer that the page leaves to its heading and remarks.
	headRoom = 4000
)

// wish says what an answer shows.
type wish struct{ text, tree, screenshot bool }

// reading is what read.js returns for one document.
type reading struct {
	Lines  []string
	Frames []struct {
		ID          string
		Line, Depth int // the frame's content goes before that line
	}
	URL, Title, Focused string
	Status              int
	Loading, PDF        bool
	Top, Height         int
}

// view is the active tab as an answer shows it.
type view struct {
	reading
	text, tree string
	images     [][]byte
}

// reader reads a document and the frames in it.
type reader struct {
	browser  *chromium
	function string
	frames   int
	deadline time.Time
}

func (r *reader) read(ctx context.Context, f *frame, budget int) (page reading, err error) {
	if err = f.call(ctx, r.function, &page, budget); err != nil || len(page.Frames) == 0 {
		return page, err
	}
	if r.deadline.IsZero() {
		r.deadline = time.Now().Add(frameWait)
	}
	ctx, cancel := context.WithDeadline(ctx, r.deadline)
	defer cancel()
	for _, line := range page.Lines {
		budget -= len(line)
	}
	var lines []string
	done := 0
	for _, slot := range page.Frames {
		inner := reading{Lines: []string{"[This frame could not be read.]"}}
		if r.frames++; r.frames > maxFrames {
			inner.Lines[0] = "[This frame is left out: the page has too many.]"
		} else if child, err := r.browser.child(ctx, f, slot.ID); err == nil {
			if got, err := r.read(ctx, child, max(budget/len(page.Frames), 1000)); err == nil {
				inner = got
			}
		}
		lines, done = append(lines, page.Lines[done:slot.Line]...), slot.Line
		for _, line := range inner.Lines {
			lines = append(lines, strings.Repeat("  ", slot.Depth)+line)
		}
		if page.Focused == slot.ID && inner.Focused != "" {
			page.Focused = inner.Focused
		}
	}
	page.Lines = append(lines, page.Lines[done:]...)
	return page, nil
}

// look reads the active tab. It always builds the tree, which gives elements their ids.
func (b *chromium) look(ctx context.Context, want wish) (v view, err error) {
	for attempt := 0; ; attempt++ {
		if err = b.ensureTab(ctx); err == nil {
			v, err = b.lookOnce(ctx, want)
		}
		// A page may leave for another while it is read.
		if _, left := errors.AsType[*cdproto.Error](err); !left && !errors.Is(err, errTabGone) || attempt == 10 {
			return v, err
		}
		_ = sleep(ctx, quiet)
	}
}

func (b *chromium) lookOnce(ctx context.Context, want wish) (v view, err error) {
	t := b.current()
	b.arrived = false
	if v.reading, err = (&reader{browser: b, function: "readTree"}).read(ctx, t.top(), want.treeBudget()); err != nil {
		return v, err
	}
	v.tree = strings.Join(v.Lines, "\n")
	if want.text {
		text, err := (&reader{browser: b, function: "readText"}).read(ctx, t.top(), 0)
		if err != nil {
			return v, err
		}
		v.text = strings.Join(text.Lines, "\n")
	}
	if want.screenshot {
		post(t.session, page.BringToFront, struct{}{})
		shot, err := ask(ctx, t.session, page.CaptureScreenshot, page.CaptureScreenshotParams{Format: "png"})
		if err != nil {
			b.note("No screenshot could be taken: %v", err)
		} else {
			v.images = [][]byte{shot.Data}
		}
	}
	return v, nil
}

func (w wish) treeBudget() int {
	if w.text && w.tree {
		return (output.Limit - headRoom) / 2
	}
	return output.Limit - headRoom
}

// report turns a view and the remarks since the last into an answer, which starts with before.
func (b *chromium) report(before string, v view, want wish, bounds output.Config, extras core.BrowseExtras) sdk.Result {
	// Masking comes before cutting, which could leave part of a secret.
	short := func(text string, limit int) string { return fmt.Sprintf("%.*s", limit, bounds.Secrets.Hide(text)) }
	var notes []string
	b.update(func() {
		b.active.url = v.URL
		for _, t := range b.tabs {
			extras.OpenPagesURLs = append(extras.OpenPagesURLs, short(t.url, 2000))
		}
		extras.ActivePageIndex = slices.Index(b.tabs, b.active)
		notes, b.notes = b.notes, nil
		for _, d := range b.downloads {
			notes = append(notes, fmt.Sprintf("Still downloading %.100q.", d.name))
		}
	})
	extras.URL, extras.FocusedElementBID = short(v.URL, 2000), v.Focused

	var text strings.Builder
	line := func(shown bool, format string, args ...any) {
		if shown {
			fmt.Fprintf(&text, format+"\n", args...)
		}
	}
	line(before != "", "%s", before)
	line(extras.Error, "Error: %s", extras.LastBrowserActionError)
	for _, note := range notes {
		line(true, "[%s]", note)
	}
	line(v.Loading, "[The page is still loading.]")
	line(v.PDF, "[This is a PDF, whose text the browser cannot read. Use a command such as pdftotext on a copy.]")
	line(true, "URL: %s", short(v.URL, 500))
	line(v.Title != "", "Title: %s", short(v.Title, 300))
	line(v.Status >= 400, "HTTP status: %d", v.Status)
	for i, url := range extras.OpenPagesURLs {
		line(len(extras.OpenPagesURLs) > 1, "Tab %d%s: %.100s", i, map[bool]string{true: " (active)"}[i == extras.ActivePageIndex], url)
	}
	line(want.tree && v.Height > height, "Scroll: pixels %d to %d of %d", v.Top, min(v.Top+height, v.Height), v.Height)
	if want.text {
		bounds.Limit = want.treeBudget()
		line(true, "\n%s", bounds.Clip(v.text))
	}
	line(want.tree, "\nAccessibility tree:\n%s", v.tree)
	bounds.Limit = output.Limit
	return sdk.Result{Content: bounds.Clip(text.String()), Extras: core.ObjectOf(extras), Images: v.images}
}
