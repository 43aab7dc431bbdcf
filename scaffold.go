package ohfw

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/scaffold"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// sdkSource is the SDK that this host was built with. Only a program that calls
// NewPlugin links it.
//
//go:embed go.mod go.sum LICENSE core/*.go internal/wire/*.go plugins/sdk/*.go plugins/sdk/sdktest/*.go plugins/sdk/sdkhttp/*.go
var sdkSource embed.FS

// NewPlugin makes dir a Go module with a working plugin, its tests and its own
// copy of the SDK. The plugin and its kind take the folder's name. The error wraps
// [fs.ErrInvalid] for an unusable name or runtime, and [fs.ErrExist] unless dir
// is missing or empty.
func NewPlugin(ctx context.Context, dir string, runtime plugins.Runtime) error {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	name := filepath.Base(abs)
	if runtime != plugins.WASM && runtime != plugins.Process {
		return fmt.Errorf(`%w: the runtime must be "wasm" or "process", not %q`, fs.ErrInvalid, runtime)
	}
	if err := scaffold.CheckName(name); err != nil {
		return fmt.Errorf("%w: %w", fs.ErrInvalid, err)
	}
	host, err := Open(ctx, Config{})
	if err != nil {
		return err
	}
	trial := sdk.Handler{Spec: core.Spec{Kind: name}, Func: func(context.Context, *sdk.Call) (sdk.Result, error) { return sdk.Result{}, nil }}
	if host.plugins.Add(sdk.Plugin{Name: name, Handlers: []sdk.Handler{trial}}) != nil {
		err = fmt.Errorf("%w: %q is the name of a built-in plugin, tool or kind of event; choose another, such as %q", fs.ErrInvalid, name, "my-"+name)
	}
	if err = errors.Join(err, host.Close(ctx)); err != nil {
		return err
	}
	return scaffold.Write(abs, string(runtime), sdkSource)
}
