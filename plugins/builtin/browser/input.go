package browser

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/chromedp/cdproto/dom"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp/kb"
)

// point is a place in the window.
type point struct {
	X         float64 `json:"x"`
	Y         float64 `json:"y"`
	Download  bool    `json:"download"` // the element is a link that saves a file
	Draggable bool    `json:"draggable"`
}

// aim scrolls an element into view and returns where the mouse would hit it.
// purpose is "click", "hover" or "drop".
func (b *chromium) aim(ctx context.Context, f *frame, id, purpose string) (p point, err error) {
	if err := f.call(ctx, "aim", &p, id, purpose); err != nil {
		return p, err
	}
	for ; f.parent != nil && err == nil; f = f.parent {
		err = f.parent.call(ctx, "outward", &p, f.owner, p)
	}
	return p, err
}

// moveTo puts the mouse over an element.
func (b *chromium) moveTo(ctx context.Context, id, purpose string) (point, error) {
	t := b.current()
	f, err := b.locate(ctx, id)
	if err != nil {
		return point{}, err
	}
	t.pointer = id
	// The move itself may shift the page, as when a menu closes. And input reaches a
	// frame in another process only once that is drawn, which no event announces.
	for attempt := 0; ; attempt++ {
		p, err := b.aim(ctx, f, id, purpose)
		if err == nil {
			err = t.mouse(ctx, p, input.DispatchMouseEventParams{Type: "mouseMoved"})
		}
		arrived := f.parent == nil && purpose == "hover"
		if err == nil && !arrived {
			err = f.call(ctx, "underMouse", &arrived, id, p)
		}
		if err != nil || arrived {
			return p, err
		}
		if attempt == 100 {
			return p, fmt.Errorf("the mouse cannot come to rest on element %s", id)
		}
		_ = sleep(ctx, 2*quiet)
	}
}

func (t *tab) mouse(ctx context.Context, p point, event input.DispatchMouseEventParams) error {
	event.X, event.Y = p.X, p.Y
	return tell(ctx, t.session, input.DispatchMouseEvent, event)
}

func (b *chromium) hover(ctx context.Context, id string) error {
	_, err := b.moveTo(ctx, id, "hover")
	return err
}

func (b *chromium) click(ctx context.Context, id, button string, held, count int64) error {
	t := b.current()
	p, err := b.moveTo(ctx, id, "click")
	if err == nil && p.Download {
		b.expectDownload()
	}
	event := input.DispatchMouseEventParams{Button: input.MouseButton(button), Modifiers: held}
	for event.ClickCount < count && err == nil {
		event.ClickCount++
		event.Type, event.Buttons = "mousePressed", map[string]int64{"left": 1, "right": 2, "middle": 4}[button]
		if err = t.mouse(ctx, p, event); err == nil {
			event.Type, event.Buttons = "mouseReleased", 0
			err = t.mouse(ctx, p, event)
		}
	}
	return unlessClosed(err)
}

// unlessClosed forgives input that closed its own tab.
func unlessClosed(err error) error {
	if errors.Is(err, errTabGone) {
		return nil
	}
	return err
}

func (b *chromium) focus(ctx context.Context, id string) error {
	return b.apply(ctx, id, "focusOn", nil)
}

func (b *chromium) press(ctx context.Context, id string, keys []kb.Key) error {
	if err := b.focus(ctx, id); err != nil {
		return err
	}
	return unlessClosed(b.current().strike(ctx, keys...))
}

func (b *chromium) fill(ctx context.Context, id, value string) error {
	var done bool
	if err := b.apply(ctx, id, "prepareFill", &done, value); err != nil || done {
		return err
	}
	if value == "" {
		return b.current().strike(ctx, *kb.Keys['\b'])
	}
	return tell(ctx, b.current().session, input.InsertText, input.InsertTextParams{Text: value})
}

func (b *chromium) scroll(ctx context.Context, x, y float64) error {
	t := b.current()
	f, err := b.locate(ctx, t.pointer)
	if err != nil {
		f = t.top()
	}
	for moved := false; f != nil && !moved; f = f.parent {
		if err := f.call(ctx, "scrollNear", &moved, x, y); err != nil {
			return err
		}
	}
	return nil
}

// drag serves both the browser's own drag and drop and pages that follow the mouse.
func (b *chromium) drag(ctx context.Context, from, to string) error {
	t := b.current()
	f, err := b.locate(ctx, to)
	if err == nil {
		err = f.call(ctx, "exists", nil, to)
	}
	if err != nil {
		return err
	}
	start, err := b.moveTo(ctx, from, "click")
	if err != nil {
		return err
	}
	b.update(func() { t.dragged = nil })
	held := func(kind input.DispatchMouseEventType, p point) {
		if err == nil {
			err = t.mouse(ctx, p, input.DispatchMouseEventParams{Type: kind, Button: "left", Buttons: 1, ClickCount: 1})
		}
	}
	held("mousePressed", start)
	held("mouseMoved", point{X: start.X + 3, Y: start.Y + 3})
	held("mouseMoved", point{X: start.X + 8, Y: start.Y + 8})
	var data *input.DragData
	if start.Draggable {
		b.await(ctx, beginWait, func() bool { data = t.dragged; return data != nil })
	}
	end := start
	if err == nil {
		end, err = b.aim(ctx, f, to, "drop")
	}
	if data == nil {
		held("mouseMoved", point{X: (start.X + end.X) / 2, Y: (start.Y + end.Y) / 2})
		held("mouseMoved", end)
	} else {
		for _, kind := range []input.DispatchDragEventType{"dragEnter", "dragOver", "drop"} {
			if err == nil {
				err = tell(ctx, t.session, input.DispatchDragEvent, input.DispatchDragEventParams{Type: kind, X: end.X, Y: end.Y, Data: data})
			}
		}
	}
	return errors.Join(err, t.mouse(ctx, end, input.DispatchMouseEventParams{Type: "mouseReleased", Button: "left", ClickCount: 1}))
}

// chooser is a page's request for files.
type chooser struct {
	session
	page.EventFileChooserOpened
}

func (b *chromium) upload(ctx context.Context, id string, paths []string) error {
	t := b.current()
	f, err := b.locate(ctx, id)
	if err != nil {
		return err
	}
	field, err := f.invoke(ctx, false, "fileField", id, len(paths))
	if err != nil {
		return err
	}
	to, params := f.session, dom.SetFileInputFilesParams{ObjectID: field.ObjectID}
	if params.Files, err = b.stage(paths); err != nil {
		return err
	}
	if field.ObjectID == "" {
		b.update(func() { t.chooser = nil })
		if err := b.click(ctx, id, "left", 0, 1); err != nil {
			return err
		}
		var asked *chooser
		if !b.await(ctx, 3*time.Second, func() bool { asked = t.chooser; return asked != nil }) {
			return fmt.Errorf("element %s is not a file field, and a click on it asked for no file", id)
		}
		if len(paths) > 1 && asked.Mode != "selectMultiple" {
			return fmt.Errorf("element %s takes only one file", id)
		}
		to, params.BackendNodeID = asked.session, asked.BackendNodeID
	}
	return tell(ctx, to, dom.SetFileInputFiles, params)
}
