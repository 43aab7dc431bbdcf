package browser

import (
	"cmp"
	"slices"
	"time"

	"github.com/chromedp/cdproto"
	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/inspector"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/cdproto/target"
)

// How long a call waits for each thing that it may have set off.
const (
	beginWait   = time.Second      // a navigation, pop-up or download that was asked for
	parseWait   = 10 * time.Second // a document
	loadWait    = 3 * time.Second  // its images and frames
	requestWait = 3 * time.Second  // a request by a script
)

const maxTabs = 20

// attachment is a tab, or a frame of one that runs in another process.
type attachment struct {
	session
	frame cdp.FrameID
	tab   *tab
}

type dialogAnswer struct {
	dismiss bool
	text    *string // nil takes the prompt's own suggestion
}

// autoAttach holds each new tab and frame until attach has prepared it.
func autoAttach() target.SetAutoAttachParams {
	return target.SetAutoAttachParams{AutoAttach: true, WaitForDebuggerOnStart: true, Flatten: new(true)}
}

func (b *chromium) onEvent(m *cdproto.Message) {
	b.update(func() {
		from := b.targets[m.SessionID]
		on(m, target.AttachedToTarget, func(e target.EventAttachedToTarget) { b.attach(from, e) })
		on(m, target.DetachedFromTarget, func(e target.EventDetachedFromTarget) { b.detach(b.targets[e.SessionID]) })
		on(m, target.TargetInfoChanged, func(e target.EventTargetInfoChanged) {
			if i := slices.IndexFunc(b.tabs, func(t *tab) bool { return t.target == e.TargetInfo.TargetID }); i >= 0 {
				b.tabs[i].url = e.TargetInfo.URL
			}
		})
		on(m, fetch.RequestPaused, func(e fetch.EventRequestPaused) { b.workers.Go(func() { b.serveFile(e) }) })
		on(m, browser.DownloadWillBegin, b.beginDownload)
		on(m, browser.DownloadProgress, b.continueDownload)
		if from != nil {
			b.onPageEvent(from, m)
		}
	})
}

func (b *chromium) onPageEvent(from *attachment, m *cdproto.Message) {
	t := from.tab
	expect := func(frame cdp.FrameID, wait time.Duration) {
		if until := time.Now().Add(wait); frame == t.frame() {
			t.loading = until
		} else {
			t.pending[string(frame)] = time.Now().Add(min(wait, loadWait))
		}
	}
	on(m, page.FrameRequestedNavigation, func(e page.EventFrameRequestedNavigation) { expect(e.FrameID, beginWait) })
	on(m, page.FrameStartedLoading, func(e page.EventFrameStartedLoading) { expect(e.FrameID, parseWait) })
	on(m, page.FrameNavigated, func(e page.EventFrameNavigated) {
		if e.Frame.ID == t.frame() {
			clear(t.pending)
		}
		expect(e.Frame.ID, parseWait)
	})
	on(m, page.DomContentEventFired, func(page.EventDomContentEventFired) { expect(from.frame, loadWait) })
	on(m, page.FrameStoppedLoading, func(e page.EventFrameStoppedLoading) { expect(e.FrameID, 0) })
	on(m, page.FrameDetached, func(e page.EventFrameDetached) {
		if e.Reason == "remove" {
			delete(t.pending, string(e.FrameID))
		}
	})
	on(m, network.RequestWillBeSent, func(e network.EventRequestWillBeSent) {
		if e.Type == "XHR" || e.Type == "Fetch" || e.Type == "Script" {
			t.pending[string(e.RequestID)] = time.Now().Add(requestWait)
		}
	})
	on(m, network.LoadingFinished, func(e network.EventLoadingFinished) { delete(t.pending, string(e.RequestID)) })
	on(m, network.LoadingFailed, func(e network.EventLoadingFailed) { delete(t.pending, string(e.RequestID)) })
	on(m, input.DragIntercepted, func(e input.EventDragIntercepted) { t.dragged = e.Data })
	on(m, page.FileChooserOpened, func(e page.EventFileChooserOpened) { t.chooser = &chooser{from.session, e} })
	on(m, page.JavascriptDialogOpening, func(e page.EventJavascriptDialogOpening) {
		accept, verb := true, "accepted"
		if b.answer.dismiss {
			accept, verb = false, "dismissed"
		}
		text := cmp.Or(b.answer.text, &e.DefaultPrompt)
		post(from.session, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: accept, PromptText: *text})
		b.noteLocked("A dialog (%s) was %s: %.300q", e.Type, verb, e.Message)
	})
	on(m, inspector.TargetCrashed, func(inspector.EventTargetCrashed) {
		if from.frame == t.frame() {
			b.noteLocked("The page %.200s crashed, and its tab was closed.", t.url)
			b.dropLocked(t)
		}
	})
}

func (b *chromium) attach(parent *attachment, e target.EventAttachedToTarget) {
	info := e.TargetInfo
	a := &attachment{session: session{b.root.conn, e.SessionID, make(chan struct{})}, frame: cdp.FrameID(info.TargetID)}
	defer post(a.session, runtime.RunIfWaitingForDebugger, cdp.Empty{})
	switch {
	case info.Type == "iframe" && parent != nil:
		a.tab = parent.tab
	case info.Type != "page" || info.Subtype != "":
		return
	case len(b.tabs) >= maxTabs:
		b.noteLocked("A new tab was closed, because %d are open.", maxTabs)
		post(b.root, target.CloseTarget, target.CloseTargetParams{TargetID: info.TargetID})
		return
	default:
		a.tab = &tab{session: a.session, target: info.TargetID, url: info.URL, pending: map[string]time.Time{}}
		if b.active != nil && !b.opening {
			b.active.loading, a.tab.loading = time.Time{}, time.Now().Add(beginWait)
			b.noteLocked("A new tab opened, and is now the active one.")
		}
		b.tabs, b.active = append(b.tabs, a.tab), a.tab
		post(a.session, emulation.SetDeviceMetricsOverride, emulation.SetDeviceMetricsOverrideParams{Width: width, Height: height, DeviceScaleFactor: 1})
		post(a.session, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
		post(a.session, input.SetInterceptDrags, input.SetInterceptDragsParams{Enabled: true})
	}
	b.targets[e.SessionID] = a
	post(a.session, page.Enable, page.EnableParams{})
	post(a.session, page.SetInterceptFileChooserDialog, page.SetInterceptFileChooserDialogParams{Enabled: true})
	post(a.session, network.Enable, network.EnableParams{MaxTotalBufferSize: new(int64(1)), MaxResourceBufferSize: new(int64(1)), MaxPostDataSize: new(int64(1))})
	post(a.session, target.SetAutoAttach, autoAttach())
}

func (b *chromium) detach(a *attachment) {
	if a == nil {
		return
	}
	delete(b.targets, a.id)
	close(a.gone)
	if a.id != a.tab.id {
		return
	}
	b.tabs = slices.DeleteFunc(b.tabs, func(t *tab) bool { return t == a.tab })
	if b.active == a.tab && len(b.tabs) > 0 {
		b.active = b.tabs[len(b.tabs)-1]
	}
	for _, frame := range b.targets {
		if frame.tab == a.tab {
			b.detach(frame)
		}
	}
}

// dropLocked closes a tab without waiting for it.
func (b *chromium) dropLocked(t *tab) {
	b.detach(b.targets[t.id])
	post(b.root, target.CloseTarget, target.CloseTargetParams{TargetID: t.target})
}
