package plugins_test

import (
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/builtin/shell"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// guarding returns a host with the shell, whose linked probe guards the given kinds.
func guarding(t *testing.T, kinds ...string) *host {
	box := sandbox.New(sandbox.Config{})
	t.Cleanup(func() { _ = box.Close() })
	h := newHost(t, func(c *plugins.Config) {
		c.InstallDir = t.TempDir()
		c.Linked[0].Guards[0].Kinds = kinds
		c.Linked[0].Handlers[1].Observation = "listing"
	})
	check(t, h.AddBuiltin(shell.Plugin(box, shell.Config{})))
	return h
}

// handling returns a plugin that has one kind.
func handling(h *host, spec core.Spec) sdk.Plugin {
	return sdk.Plugin{Name: "other", Handlers: []sdk.Handler{{Spec: spec, Func: h.Linked[0].Handlers[2].Func}}}
}

func TestAGuardThatNothingCanReachIsALoadError(t *testing.T) {
	t.Parallel()
	for kind, want := range map[string]string{
		"execute_bash": `list "run" instead`,
		"listing":      `list "listed" instead`,
		"finish":       "never passes the guards",
		"error":        "never passes the guards",
	} {
		h, dir := guarding(t, "guarded", kind), probeDir(t, plugins.Native, "")
		wantFault(t, h.LoadDir(t.Context(), dir), "probe/gate", kind, want)
		wantError(t, h.Add(h.Linked[0]), nil, want)
		_, err := h.Install(t.Context(), dir, yes)
		wantFault(t, err, want)
		if guards := h.Registry.Guards(); len(guards) > 0 {
			t.Errorf("%s: loaded %q", kind, guards)
		}
	}
}

func TestAGuardOnAToolIsRefusedInEitherOrder(t *testing.T) {
	t.Parallel()
	h := guarding(t, "ship_it")
	check(t, h.LoadDir(t.Context(), probeDir(t, plugins.Native, "")))
	wantError(t, h.Add(handling(h, core.Spec{Kind: "ship.it"})), nil, "probe/gate", `list "ship.it" instead`)
}

func TestAGuardOnAnAbsentKindIsAWarning(t *testing.T) {
	t.Parallel()
	h, dir := guarding(t, "run", "deploy", "later", "Echo"), probeDir(t, plugins.Native, "")
	check(t, h.LoadDir(t.Context(), dir))
	check(t, h.Add(handling(h, core.Spec{Kind: "later"})))
	h.open("one", "")
	h.open("two", "")
	logs := h.logs.String()
	if strings.Count(logs, "guards nothing") != 2 || !strings.Contains(logs, "deploy") || !strings.Contains(logs, `did you mean \"echo\"`) {
		t.Errorf("logged:\n%s", logs)
	}

	h = guarding(t, "deploy")
	h.install(dir)
	h.awaitLog("guards nothing")

	h = guarding(t, "deploy")
	h.open("one", "")
	check(t, h.LoadDir(t.Context(), dir))
	h.awaitLog("guards nothing")
}
