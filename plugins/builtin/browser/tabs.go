package browser

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/cdproto/target"

	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
)

// tab is an open page. The browser's lock guards what events change.
type tab struct {
	session
	target  target.ID
	pointer string // the element that the mouse last went to

	url     string
	loading time.Time            // until when its document is worth waiting for
	pending map[string]time.Time // the same for its frames and requests
	dragged *input.DragData
	chooser *chooser
}

func (t *tab) frame() cdp.FrameID { return cdp.FrameID(t.target) }

// ping fails if the page does not answer in time: it is busy, or between two documents.
func (t *tab) ping(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return tell(ctx, t.session, runtime.Evaluate, runtime.EvaluateParams{Expression: "0"})
}

func (b *chromium) current() *tab {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.active
}

func (b *chromium) openTab(ctx context.Context) error {
	full := false
	b.update(func() { b.opening, full = true, len(b.tabs) >= maxTabs })
	defer b.update(func() { b.opening = false })
	if full {
		return fmt.Errorf("%d tabs are open, which is the limit; close one with tab_close()", maxTabs)
	}
	created, err := ask(ctx, b.root, target.CreateTarget, target.CreateTargetParams{URL: "about:blank", BrowserContextID: b.profile})
	if err == nil && !b.await(ctx, parseWait, func() bool { return b.active != nil && b.active.target == created.TargetID }) {
		return errors.New("the new tab did not open")
	}
	return err
}

// ensureTab opens a tab if the last one has closed.
func (b *chromium) ensureTab(ctx context.Context) error {
	if kit.Closed(b.current().gone) {
		return b.openTab(ctx)
	}
	return nil
}

func (b *chromium) focusTab(ctx context.Context, index float64) (err error) {
	b.update(func() {
		if i := int(index); float64(i) == index && i >= 0 && i < len(b.tabs) {
			b.active = b.tabs[i]
		} else {
			err = fmt.Errorf("there is no tab %v; the tabs are 0 to %d", index, len(b.tabs)-1)
		}
	})
	if err != nil {
		return err
	}
	return tell(ctx, b.current().session, page.BringToFront, cdp.Empty{})
}

func (b *chromium) closeTab(ctx context.Context) error {
	b.update(func() { b.dropLocked(b.active) })
	return b.ensureTab(ctx)
}

func (b *chromium) navigate(ctx context.Context, url string) error {
	if b.offline && strings.HasPrefix(url, "http") {
		return errors.New("the network is off (network = false under [sandbox]), so only workspace files open")
	}
	result, err := ask(ctx, b.current().session, page.Navigate, page.NavigateParams{URL: url})
	switch {
	case err != nil:
		return err
	case result.IsDownload:
		b.expectDownload()
	case result.ErrorText != "" && result.ErrorText != "net::ERR_HTTP_RESPONSE_CODE_FAILURE":
		return fmt.Errorf("the page could not be loaded: %s", result.ErrorText)
	}
	b.arrived = true
	return nil
}

// travel moves through the tab's history.
func (b *chromium) travel(ctx context.Context, steps int64) error {
	t := b.current()
	history, err := ask(ctx, t.session, page.GetNavigationHistory, cdp.Empty{})
	if err != nil {
		return err
	}
	i := history.CurrentIndex + steps
	if i < 0 || i >= int64(len(history.Entries)) {
		return errors.New("the history has no page in that direction")
	}
	b.update(func() { t.loading = time.Now().Add(beginWait) })
	b.arrived = true
	return tell(ctx, t.session, page.NavigateToHistoryEntry, page.NavigateToHistoryEntryParams{EntryID: history.Entries[i].ID})
}

// quiet is the pause in which a page can start what a call has set off.
const quiet = 25 * time.Millisecond

// settle waits for the navigation, requests and downloads that follow a call.
// A page that is never done is left as it is; one that does not answer is an error.
func (b *chromium) settle(ctx context.Context) error {
	var began time.Time
	for {
		if err := errors.Join(sleep(ctx, quiet), b.ensureTab(ctx)); err != nil {
			return err
		}
		t := b.current()
		err := t.ping(ctx, 24*time.Hour)
		if ctx.Err() != nil || errors.Is(err, errBrowserGone) {
			return err
		}
		if began.IsZero() {
			began = time.Now()
		}
		// Leave some of the action's time to its further calls.
		limit := began.Add(parseWait + loadWait)
		if deadline, ok := ctx.Deadline(); ok {
			limit = earlier(limit, began.Add(deadline.Sub(began)/2))
		}
		waited := b.wait(ctx, func() time.Time {
			now, until := time.Now(), b.active.loading
			maps.DeleteFunc(b.active.pending, func(_ string, expiry time.Time) bool { return expiry.Before(now) })
			for _, expiry := range b.active.pending {
				until = later(until, earlier(expiry, began.Add(requestWait)))
			}
			for _, d := range b.downloads {
				until = later(until, d.began.Add(parseWait))
			}
			if kit.Closed(b.active.gone) {
				return now
			}
			return earlier(until, limit)
		})
		if err == nil && !waited && t == b.current() || time.Now().After(limit) {
			return ctx.Err()
		}
	}
}

func earlier(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }

func later(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// revive makes the active tab answer, if it does not within patience. It stops
// the tab's loading, then its script, and at last closes it.
func (b *chromium) revive(ctx context.Context, patience time.Duration) error {
	if err := b.ensureTab(ctx); err != nil {
		return err
	}
	t := b.current()
	stuck := func(limit time.Duration) bool {
		return errors.Is(t.ping(ctx, limit), context.DeadlineExceeded) && ctx.Err() == nil
	}
	if !stuck(patience) {
		return b.ensureTab(ctx)
	}
	if post(t.session, page.StopLoading, cdp.Empty{}); !stuck(time.Second) {
		b.note("Loading was stopped, because the server had not answered.")
		return nil
	}
	if post(t.session, runtime.TerminateExecution, cdp.Empty{}); !stuck(2 * time.Second) {
		b.note("A script of the page was stopped, because it did not end.")
		return nil
	}
	return b.abandon(ctx)
}

// abandon closes an active tab that does not answer, or failing that the browser.
func (b *chromium) abandon(ctx context.Context) error {
	b.note("The page did not respond, so its tab was closed.")
	limited, cancel := context.WithTimeout(ctx, parseWait)
	defer cancel()
	if err := b.closeTab(limited); err == nil || ctx.Err() != nil {
		return err
	}
	b.Stop()
	return errBrowserGone
}
