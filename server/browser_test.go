package server

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
)

// tab is a page in real Chromium. The test fails if its console shows an error.
type tab struct {
	t   testing.TB
	ctx context.Context
}

func newTab(t testing.TB) *tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testenv.Need(t, "chromium")), chromedp.WSURLReadTimeout(patience),
		chromedp.DisableGPU, chromedp.Flag("disable-lcd-text", true), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, cancel := chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	var mu sync.Mutex
	var faults []string
	must(t, chromedp.Listen(ctx, func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			faults = append(faults, string(core.ObjectOf(e.ExceptionDetails)))
		case *log.EventEntryAdded:
			if e.Entry.Level == log.EntryLevelError && e.Entry.Source != log.EntrySourceNetwork {
				faults = append(faults, e.Entry.Text)
			}
		}
	}))
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		if len(faults) > 0 {
			t.Errorf("the console shows:\n%s", strings.Join(faults, "\n"))
		}
	})
	must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1440, 900)))
	return &tab{t, ctx}
}

func (b *tab) run(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*patience)
	defer cancel()
	must(b.t, chromedp.Do(ctx, actions...))
}

// visit opens a session's page, as the address that ohfw serve prints does.
func (b *tab) visit(f *fixture, session string) {
	b.t.Helper()
	b.run(chromedp.Navigate(f.url + "#token=" + f.Token() + "&session=" + session))
	b.see("#facts", "events")
}

func (b *tab) eval(script string, result any) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*patience)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[[]byte](script, chromedp.EvalAwaitPromise))
	if must(b.t, err); result != nil {
		must(b.t, json.Unmarshal(value, result))
	}
}

// until waits for a script to be true.
func (b *tab) until(script string) {
	b.t.Helper()
	done := false
	defer func() {
		if text := ""; !done {
			b.eval("document.body.innerText", &text)
			b.t.Logf("the page says:\n%.4000s", text)
		}
	}()
	eventually(b.t, script, func() bool {
		b.eval("!!("+script+")", &done)
		return done
	})
}

// see waits until an element that matches the selector holds the text.
func (b *tab) see(selector, text string) {
	b.t.Helper()
	b.until(fmt.Sprintf("[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.textContent.includes(%q))", selector, text))
}

// press types as a keyboard does. chromedp.KeyEvent would insert the character of a key that the page took as a command.
func (b *tab) press(keys ...string) {
	b.t.Helper()
	for _, c := range strings.Join(keys, "") {
		key := kb.Keys[c]
		for _, phase := range []input.DispatchKeyEventType{input.DispatchKeyEventTypeKeyDown, input.DispatchKeyEventTypeKeyUp} {
			_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: phase, Key: key.Key, Code: key.Code, Text: key.Text, WindowsVirtualKeyCode: key.Windows})
			must(b.t, err)
		}
	}
}

func (b *tab) click(selector string) {
	b.t.Helper()
	b.clickAround(selector, func() {})
}

// clickAround keeps the button down while during runs.
func (b *tab) clickAround(selector string, during func()) {
	b.t.Helper()
	var at [2]float64
	b.until(fmt.Sprintf("document.querySelector(%q)", selector))
	b.eval(fmt.Sprintf("(r => [r.x + r.width/2, r.y + r.height/2])(document.querySelector(%q).getBoundingClientRect())", selector), &at)
	mouse := func(phase input.DispatchMouseEventType) {
		_, err := chromedp.Call(b.ctx, input.DispatchMouseEvent, input.DispatchMouseEventParams{Type: phase, X: at[0], Y: at[1], Button: input.MouseButtonLeft, ClickCount: 1})
		must(b.t, err)
	}
	mouse(input.DispatchMouseEventTypeMousePressed)
	during()
	mouse(input.DispatchMouseEventTypeMouseReleased)
}

// selected waits until an event is selected, within the view, and shown in full.
func (b *tab) selected(id int64) {
	b.t.Helper()
	b.until(fmt.Sprintf(`((row, view) => row && row.top >= view.top - 1 && row.bottom <= view.bottom + 1)(
		document.querySelector("#event-%d[aria-selected=true]")?.getBoundingClientRect(), document.querySelector("#timeline").getBoundingClientRect())`, id))
	b.see("#detail header", fmt.Sprintf("#%d ", id))
}
