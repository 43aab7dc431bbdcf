package plugins_test

import (
	"context"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/guesttest"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sdk"
)

func TestABackstopAnswersAHandlerThatIgnoresItsOwnTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		builtin     bool
		usual, want time.Duration
		args        core.Object
	}{
		"linked":               {want: 10 * time.Minute},
		"built in":             {builtin: true, want: 10 * time.Minute},
		"a long default":       {builtin: true, usual: time.Hour, want: 70 * time.Minute},
		"an action's long one": {builtin: true, args: `{"timeout":7200}`, want: 2*time.Hour + 15*time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			stuck := make(chan struct{})
			defer close(stuck)
			handler := sdk.Handler{Spec: core.Spec{Kind: "hang", OwnTimeout: true}, DefaultTimeout: c.usual}
			handler.Func = func(context.Context, *sdk.Call) (sdk.Result, error) {
				<-stuck
				return sdk.Text("too late"), nil
			}
			h, plugin := newHost(t), sdk.Plugin{Name: "stuck", Handlers: []sdk.Handler{handler}}
			if c.builtin {
				check(t, h.AddBuiltin(plugin))
			} else {
				check(t, h.Add(plugin))
			}
			began := time.Now()
			_, err := h.open("one", "").act("hang", c.args)
			wantError(t, err, core.ErrTimeout, c.want.String(), "backstop")
			if took := time.Since(began); took != c.want {
				t.Errorf("%s: answered after %v", name, took)
			}
		})
	}
}

func TestALoopingInitializeMeetsTheManifestsTimeout(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write(t, filepath.Join(dir, "plugin.toml"), manifest("loop", "1", plugins.WASM, `limits.timeout = "1s"`))
	write(t, filepath.Join(dir, "plugin.wasm"), string(guesttest.EndlessInitialize()))
	wantFault(t, newHost(t).LoadDir(t.Context(), dir), "initialize and describe itself within 1s", "raise [limits] timeout")
}

func TestASlowStartNamesTheLimitThatApplied(t *testing.T) {
	for timeout, want := range map[string]string{"1s": "start within 20s", "1m": "start within 1m0s"} {
		synctest.Test(t, func(t *testing.T) {
			h := newHost(t, func(c *plugins.Config) {
				c.Linked[0].Start = func(ctx context.Context, _ sdk.Host) error {
					<-t.Context().Done()
					return ctx.Err()
				}
			})
			check(t, h.LoadDir(t.Context(), probeDir(t, plugins.Native, "limits.timeout = '"+timeout+"'")))
			wantError(t, h.Start(t.Context(), "probe"), context.DeadlineExceeded, want, "[limits] timeout")
		})
	}
}
