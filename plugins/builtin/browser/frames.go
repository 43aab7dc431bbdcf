package browser

import (
	"context"
	_ "embed" // the page script
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/dom"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
)

var (
	//go:embed read.js
	readScript string
	//go:embed act.js
	actScript string
)

// frame is a document. Ids count from 1 in each; element 3 in the frame that is
// element 7 has the id "7.3".
type frame struct {
	session
	id     cdp.FrameID
	prefix string // of its elements' ids
	parent *frame
	owner  string // its element in parent
}

func (t *tab) top() *frame { return &frame{session: t.session, id: t.frame()} }

// invoke calls a function of the scripts, in a world that the page's own scripts cannot reach.
func (f *frame) invoke(ctx context.Context, byValue bool, name string, args ...any) (*runtime.RemoteObject, error) {
	world, err := ask(ctx, f.session, page.CreateIsolatedWorld, page.CreateIsolatedWorldParams{FrameID: f.id, WorldName: "ohfw"})
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(append([]any{f.prefix}, args...))
	if err != nil {
		return nil, err
	}
	result, err := ask(ctx, f.session, runtime.CallFunctionOn, runtime.CallFunctionOnParams{
		FunctionDeclaration: "function ([prefix, ...args]) {\n" + readScript + actScript + "\nstate.prefix = prefix; return " + name + "(...args) }",
		Arguments:           []*runtime.CallArgument{{Value: encoded}},
		ExecutionContextID:  world.ExecutionContextID, ReturnByValue: &byValue,
	})
	if err != nil {
		return nil, err
	}
	if thrown := result.ExceptionDetails; thrown != nil {
		text := thrown.Text
		if thrown.Exception != nil {
			text, _, _ = strings.Cut(strings.TrimPrefix(thrown.Exception.Description, "Error: "), "\n")
		}
		return nil, errors.New(text)
	}
	return result.Result, nil
}

// call is invoke for a result that is data. result may be nil.
func (f *frame) call(ctx context.Context, name string, result any, args ...any) error {
	value, err := f.invoke(ctx, true, name, args...)
	if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(value.Value, result)
}

// child returns the frame that an element of f shows.
func (b *chromium) child(ctx context.Context, f *frame, id string) (*frame, error) {
	object, err := f.invoke(ctx, false, "find", id)
	if err != nil {
		return nil, err
	}
	defer post(f.session, runtime.ReleaseObject, runtime.ReleaseObjectParams{ObjectID: object.ObjectID})
	described, err := ask(ctx, f.session, dom.DescribeNode, dom.DescribeNodeParams{ObjectID: object.ObjectID})
	if err != nil {
		return nil, err
	}
	if described.Node.FrameID == "" {
		return nil, fmt.Errorf("element %s is not a frame", id)
	}
	child := &frame{session: f.session, id: described.Node.FrameID, prefix: id + ".", parent: f, owner: id}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, a := range b.targets {
		if a.frame == child.id {
			child.session = a.session
		}
	}
	return child, nil
}

// locate returns the frame of the active tab that holds an element.
func (b *chromium) locate(ctx context.Context, id string) (f *frame, err error) {
	f = b.current().top()
	for i, c := range id {
		if c == '.' && err == nil {
			f, err = b.child(ctx, f, id[:i])
		}
	}
	return f, err
}

// apply calls a function of the scripts on an element.
func (b *chromium) apply(ctx context.Context, id, name string, result any, args ...any) error {
	f, err := b.locate(ctx, id)
	if err != nil {
		return err
	}
	return f.call(ctx, name, result, append([]any{id}, args...)...)
}
