package ohfw_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
)

func TestConfirmationGoesByWhatAHandlerMayDo(t *testing.T) {
	held := func(cfg ohfw.Config, kind string, args core.Object) (asked bool) {
		t.Helper()
		cfg.Settings = new(config.Default())
		cfg.Approve = func(context.Context, ohfw.Approval) bool { asked = true; return false }
		confirming(&cfg)
		if _, err := start(t, open(t, cfg), "").Do(t.Context(), kind, args); errors.Is(err, core.ErrInvalidArguments) {
			t.Fatal(err)
		}
		return asked
	}
	for kind, args := range map[string]core.Object{
		core.KindThink: "", core.KindTaskTracking: `{"command":"view"}`, core.KindRecall: `{"recall_type":"knowledge"}`,
		core.KindDelegate: `{"inputs":{"task":"Go."}}`, core.KindInvokeSkill: `{"search":"x"}`,
	} {
		mine := plugin(kind, func(context.Context) string { return "mine" })
		if held(ohfw.Config{}, kind, args) {
			t.Errorf("the built-in %s is held", kind)
		}
		if !held(ohfw.Config{Plugins: mine, Replaces: []string{kind}}, kind, "") {
			t.Errorf("%s is not held in a plugin that has every permission", kind)
		}
		for grant, want := range map[string]bool{
			"": false, "events = true": false, `write = ["."]`: true, `read = ["."]`: true, `http = ["127.0.0.1"]`: true, "shared_kv = true": true,
		} {
			dir := t.TempDir()
			manifest := fmt.Sprintf("name = 'mine'\nversion = '1.0.0'\napi = 1\nruntime = 'native'\nreplaces = [%q]\n[permissions]\n%s\n", kind, grant)
			must(t, os.WriteFile(filepath.Join(dir, "plugin.toml"), []byte(manifest), 0o600))
			if got := held(ohfw.Config{Linked: mine, PluginDirs: []string{dir}}, kind, ""); got != want {
				t.Errorf("%s with the grant %q: held is %v", kind, grant, got)
			}
		}
	}
}
