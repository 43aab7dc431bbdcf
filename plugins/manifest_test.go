package plugins_test

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/testdata/probe"
)

const fullManifest = `name = "full"
version = "0.1.0"
api = 1
runtime = "WASM"
entry = "./build/plugin.wasm"
replaces = ["think"]

[limits]
timeout = "2s"
memory = "0.5 GiB"
kv = "10kb"

[permissions]
read = ["./docs/"]
write = ["out"]
http = ["API.example.com", "*.example.org:443", "10.0.0.0/8", "[::1]:80"]
env = ["LANG"]
publish = ["note"]
secrets = ["TOKEN"]
events = true
shared_kv = true
`

func readManifest(t testing.TB, text string) (plugins.Manifest, error) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "plugin.toml"), text)
	return plugins.ReadManifest(dir)
}

func TestReadManifest(t *testing.T) {
	want := plugins.Manifest{
		Name: "full", Version: "0.1.0", Runtime: plugins.WASM, Entry: "build/plugin.wasm", Replaces: []string{"think"},
		Limits: plugins.Limits{Timeout: 2 * time.Second, Memory: 512 << 20, KV: 10_000},
		Permissions: plugins.Permissions{
			Read: []string{"docs"}, Write: []string{"out"}, HTTP: []string{"api.example.com", "*.example.org:443", "10.0.0.0/8", "[::1]:80"},
			Env: []string{"LANG"}, Publish: []string{"note"}, Secrets: []string{"TOKEN"}, Events: true, SharedKV: true,
		},
	}
	for _, text := range []string{fullManifest, "\ufeff\n" + strings.ReplaceAll(fullManifest, "\n", " \r\n")} {
		if got, err := readManifest(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
	got, err := readManifest(t, manifest("least", "1", plugins.Process, ""))
	if check(t, err); got.Entry != "plugin" || got.Limits != (plugins.Limits{Timeout: 30 * time.Second, Memory: 128 << 20, KV: 1 << 20}) {
		t.Errorf("the defaults are %+v", got)
	}
}

func TestManifestFaults(t *testing.T) {
	for _, test := range []struct{ old, text, want string }{
		{`"full"`, `"../full"`, ":1: name must be"},
		{`version = "0.1.0"`, ``, "version must be"},
		{`api = 1`, "api = 2\nnovel = true", `:3: plugin "full" is written for api 2`},
		{`api = 1`, ``, "add api = 1"},
		{`"WASM"`, `"docker"`, ":4:"},
		{`"WASM"`, `"native"`, ":10: a native plugin shares the host's memory"},
		{`./build/plugin.wasm`, `../plugin.wasm`, ":5:"},
		{`./build/plugin.wasm`, `/bin/sh`, ":5:"},
		{`./build/plugin.wasm`, `grant.json`, ":5:"},
		{`["think"]`, `["finish"]`, ":6: replaces"},
		{`timeout =`, `timout =`, `:9: unknown key "limits.timout"; did you mean "timeout"?`},
		{`"2s"`, `2`, `:9: timeout must be a time`},
		{`"2s"`, `"-2s"`, `:9:`},
		{`"0.5 GiB"`, `"5GiB"`, `:10: memory must be`},
		{`"10kb"`, `"lots"`, `:11:`},
		{`"./docs/"`, `"docs", "../up"`, `:14: permissions.read: "../up"`},
		{`"out"`, `"*.md"`, `:15: permissions.write: "*.md" is a pattern`},
		{`"API.example.com"`, `"https://example.com"`, `:16: permissions.http`},
		{`"LANG"`, `"A=b"`, `:17:`},
		{`"note"`, `"message"`, `:18: permissions.publish: "message" steers the session`},
		{`events = true`, `events = [`, `plugin.toml:2`},
	} {
		_, err := readManifest(t, strings.Replace(fullManifest, test.old, test.text, 1))
		wantFault(t, err, "plugin.toml", test.want)
	}
	_, err := plugins.ReadManifest(t.TempDir())
	wantFault(t, err, "ohfw plugin new")
}

func FuzzManifest(f *testing.F) {
	f.Add(fullManifest)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		write(t, filepath.Join(dir, "plugin.toml"), text)
		m, err := plugins.ReadManifest(dir)
		if err != nil {
			wantFault(t, err)
			return
		}
		paths := append(append(m.Permissions.Read, m.Permissions.Write...), m.Name)
		if m.Runtime != plugins.Native {
			paths = append(paths, m.Entry)
		}
		for _, path := range paths {
			if !filepath.IsLocal(path) {
				t.Errorf("%q leaves its folder", path)
			}
		}
	})
}

func TestFaultsInAFolder(t *testing.T) {
	t.Parallel()
	dir, h := t.TempDir(), newHost(t)
	entry := filepath.Join(dir, "plugin.wasm")
	write(t, filepath.Join(dir, "plugin.toml"), manifest("bad", "1", plugins.WASM, `entry = "plugin.wasm"`))
	wantFault(t, h.LoadDir(t.Context(), dir), "plugin.toml:5:", `"bad"`, "ohfw plugin build "+dir)

	check(t, os.Symlink(filepath.Join(probeDir(t, plugins.WASM, ""), "plugin.wasm"), entry))
	wantFault(t, h.LoadDir(t.Context(), dir), "within the plugin's folder")
	check(t, os.Remove(entry))

	write(t, entry, "not a module")
	wantFault(t, h.LoadDir(t.Context(), dir), `"bad"`, "rebuild it")
	check(t, os.Truncate(entry, 129<<20))
	wantFault(t, h.LoadDir(t.Context(), dir), `"bad"`, "128MiB")

	write(t, filepath.Join(dir, "plugin.toml"), manifest("bad", "1", plugins.Native, ""))
	wantFault(t, h.LoadDir(t.Context(), dir), `no plugin named "bad" is linked`, "probe")
}

func TestClashes(t *testing.T) {
	h := newHost(t)
	check(t, h.AddBuiltin(sdk.Plugin{Name: "parrot", Handlers: probe.Plugin().Handlers[2:3]}))
	wantFault(t, h.LoadDir(t.Context(), probeDir(t, plugins.Native, "")), `"parrot"`, `replaces = ["echo"]`)
	check(t, h.LoadDir(t.Context(), probeDir(t, plugins.Native, `replaces = ["echo"]`)))
	wantError(t, h.Add(sdk.Plugin{Name: "twin", Handlers: probe.Plugin().Handlers[:1]}), nil, `"probe" and "twin"`)
	wantError(t, h.Add(sdk.Plugin{Name: "../up"}), nil, "Name must be")
	if len(h.Plugins()) != 2 {
		t.Errorf("loaded: %v", h.Plugins())
	}
}

func TestBuildWithCargo(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "cargo")
	dir := t.TempDir()
	write(t, filepath.Join(dir, "plugin.toml"), manifest("tiny", "1", plugins.WASM, ""))
	write(t, filepath.Join(dir, "src/lib.rs"), "#[unsafe(no_mangle)]\npub extern \"C\" fn other() {}\n")
	const cargo = "[package]\nname = 'tiny-one'\nversion = '0.1.0'\nedition = '2024'\n"
	write(t, filepath.Join(dir, "Cargo.toml"), cargo)
	err := plugins.Build(t.Context(), dir)
	if err != nil && strings.Contains(err.Error(), "can't find crate for `std`") {
		testenv.Missing(t, "Rust lacks the target wasm32-unknown-unknown")
	}
	wantError(t, err, nil, "cdylib")
	write(t, filepath.Join(dir, "Cargo.toml"), cargo+"[lib]\ncrate-type = ['cdylib']\n")
	check(t, plugins.Build(t.Context(), dir))
	wantFault(t, newHost(t).LoadDir(t.Context(), dir), "does not export the function ohfw_serve")
}

func TestBuildWithoutSource(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "plugin.toml"), manifest("bare", "1", plugins.WASM, ""))
	if err := plugins.Build(t.Context(), dir); !errors.As(err, new(*plugins.ManifestError)) || !errors.Is(err, plugins.ErrNoSource) || !strings.Contains(err.Error(), "no .go file") {
		t.Errorf("got %v", err)
	}
}
