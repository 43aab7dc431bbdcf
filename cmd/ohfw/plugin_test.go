//go:build unix

package main

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins"
)

// pluginUser is someone with an empty folder and a home of their own.
type pluginUser struct {
	t         *testing.T
	home, dir string
}

func newPluginUser(t *testing.T) pluginUser {
	t.Parallel()
	binary(t)
	return pluginUser{t, newHome(t), t.TempDir()}
}

func (u pluginUser) write(name, text string) {
	u.t.Helper()
	path := filepath.Join(u.dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		u.t.Fatal(err)
	}
}

func (u pluginUser) read(path ...string) string {
	u.t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		u.t.Fatal(err)
	}
	return string(text)
}

// sh runs commands, and wants an exit code and output that matches a pattern.
func (u pluginUser) sh(code int, commands, pattern string) string {
	u.t.Helper()
	cmd := exec.CommandContext(u.t.Context(), "sh", "-ec", commands)
	cmd.Dir, cmd.Env = u.dir, environ(u.home)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code || !regexp.MustCompile("(?s)"+pattern).Match(out) {
		u.t.Fatalf("%s\nexit code %d; want %d and %q:\n%s", commands, cmd.ProcessState.ExitCode(), code, pattern, out)
	}
	return string(out)
}

func TestThePluginGuide(t *testing.T) {
	u := newPluginUser(t)
	blocks := regexp.MustCompile("(?s)(?:Replace `([^`]+)` with this:\n\n)?```(\\w+)\n(.*?)```")
	var said string
	for _, block := range blocks.FindAllStringSubmatch(u.read(testenv.Root(), "docs", "plugins.md"), -1) {
		switch file, language, text := block[1], block[2], block[3]; {
		case file != "":
			u.write(file, text)
		case language == "sh":
			said += u.sh(0, text, "")
		default:
			u.write("reference/plugin.toml", text)
			if _, err := plugins.ReadManifest(filepath.Join(u.dir, "reference")); err != nil {
				t.Error(err)
			}
		}
	}
	for _, want := range []string{"greet-plugin/greet", "2 of 2 cases", "Hello, Ada!", "3 of 3 cases", "Installed greet", "Hello, Grace!", "Removed greet"} {
		if !strings.Contains(said, want) {
			t.Errorf("the commands never said %q:\n%s", want, said)
		}
	}
}

func TestWatchReloadsFromSource(t *testing.T) {
	u := newPluginUser(t)
	u.sh(0, "ohfw plugin new my-tool", "")
	manifest := u.read(u.dir, "my-tool/plugin.toml") + `env = ["TZ"]` // which has its entry pinned
	u.write("my-tool/plugin.toml", manifest)
	cmd := command(t, u.home, u.dir, "run", "--json", "--script", "-", "--plugin", "my-tool", "--build", "--watch")
	actions, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(5*time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	lines, said := bufio.NewScanner(out), ""
	await := func(text string) {
		t.Helper()
		for lines.Scan() {
			if said += lines.Text() + "\n"; strings.Contains(lines.Text(), text) {
				return
			}
		}
		t.Fatalf("it never said %q:\n%s", text, said)
	}
	answers := func(text string) {
		t.Helper()
		_, _ = io.WriteString(actions, `{"action":"my-tool","args":{"text":"Ada"}}`+"\n")
		if await(`"observation":`); !regexp.MustCompile(text).MatchString(lines.Text()) {
			t.Fatalf("want %q:\n%s", text, said)
		}
	}
	const file = "my-tool/mytool/mytool.go"
	source := u.read(u.dir, file)
	answers("Hello, Ada")

	u.write(file, source+"broken")
	await("build failed")
	answers("Hello, Ada")

	u.write(file, strings.Replace(source, `return sdk.Text(`, `panic("out of cheese"); return sdk.Text(`, 1))
	await("reloaded")
	answers(`out of cheese.*mytool\.go:\d+.*plugin_crashed`)

	u.write("my-tool/plugin.toml", strings.Replace(manifest, "read = []", `read = ["docs"]`, 1))
	await("read in the workspace: docs")
	answers("out of cheese")

	if err := errors.Join(actions.Close(), cmd.Wait()); err != nil {
		t.Fatal(err)
	}
	u.write("my-tool/plugin.toml", manifest)
	u.sh(0, "ohfw actions --plugin my-tool", "")

	// An entry that is pinned gives way to one that --build has just made.
	u.write("damage.jsonl", `{"action":"run","args":{"command":"echo >> my-tool/plugin.wasm"}}`)
	u.sh(0, "ohfw run --plugin my-tool --script damage.jsonl", "")
	u.write(file, source)
	u.sh(0, "ohfw actions --plugin my-tool --build", "")
}

func TestInstallAsksOnATerminal(t *testing.T) {
	u := newPluginUser(t)
	think := filepath.Join(testenv.Root(), "examples", "wasm-think")
	u.sh(0, fmt.Sprintf("ohfw plugin build %q", think), "Built")
	for _, test := range []struct{ keys, listed string }{{"\n", "No plugins"}, {"\x04", "No plugins"}, {"\x03", "No plugins"}, {"Y\n", "wasm-think"}} {
		cmd := command(t, u.home, u.dir, "plugin", "install", think)
		tty, err := pty.Start(cmd)
		if err != nil {
			t.Fatal(err)
		}
		screen := bufio.NewReader(tty)
		if shown, _ := screen.ReadString('?'); !strings.Contains(shown, "take over the built-in actions: think") {
			t.Errorf("it showed:\n%s", shown)
		}
		_, _ = tty.WriteString(test.keys)
		_, _ = io.Copy(io.Discard, screen)
		if err := errors.Join(cmd.Wait(), tty.Close()); (err == nil) != (test.keys == "Y\n") {
			t.Errorf("after %q: %v", test.keys, err)
		}
		u.sh(0, "ohfw plugin list", test.listed)
	}
}

func TestBadPluginsAreNamedWithTheRemedy(t *testing.T) {
	u := newPluginUser(t)
	const (
		manifest = "name = 'odd'\nversion = '1'\nruntime = 'wasm'\napi = 1\n"
		empty    = "\x00asm\x01\x00\x00\x00"
		// One function type, and the import env.nope.
		imports = empty + "\x01\x04\x01\x60\x00\x00" + "\x02\x0c\x01\x03env\x04nope\x00\x00"
	)
	for dir, test := range map[string]struct{ manifest, module, want string }{
		"text":    {manifest, "#!/bin/sh\n", "not a W"},
		"export":  {manifest, empty, "export"},
		"import":  {manifest, imports, "nope"},
		"api":     {strings.Replace(manifest, "api = 1", "api = 2", 1), empty, "api 2.*matches"},
		"entry":   {manifest + "entry = '../text/plugin.wasm'", empty, "within the plugin's folder"},
		"unbuilt": {manifest + "entry = 'other.wasm'", empty, "ohfw plugin build"},
		"large":   {manifest, empty, "limit of 128MiB"},
	} {
		u.write(dir+"/plugin.toml", test.manifest)
		u.write(dir+"/plugin.wasm", test.module)
		u.write(dir+"/cases.jsonl", `{"action":"odd"}`)
		if dir == "large" {
			if err := os.Truncate(filepath.Join(u.dir, dir, "plugin.wasm"), 128<<20+1); err != nil {
				t.Fatal(err)
			}
		}
		for _, command := range []string{"plugin install --yes", "plugin info", "plugin test", "actions --plugin"} {
			u.sh(exitUsage, "ohfw "+command+" "+dir, `^ohfw: `+dir+`/plugin.toml.*"odd".*`+test.want)
		}
	}

	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	if err := errors.Join(files.WriteHeader(&tar.Header{Name: "../../../canary"}), files.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	u.write("leaves.tar.gz", archive.String())
	u.sh(exitUsage, "ohfw plugin install --yes leaves.tar.gz", `leaves.tar.gz.*canary.*;`)
	u.sh(exitUsage, "ohfw plugin install --yes text/plugin.wasm", `text/plugin.wasm.*\.tar\.gz`)
	u.sh(exitUsage, "ohfw plugin install --yes nowhere", `nowhere.*no such file`)
	u.sh(0, "ohfw plugin list", "No plugins")
}

func TestFetchStaysWithinItsGrant(t *testing.T) {
	u := newPluginUser(t)
	var strayed atomic.Bool
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strayed.Store(true) }))
	defer other.Close()
	granted := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/away" {
			http.Redirect(w, r, other.URL, http.StatusFound)
		}
		_, _ = io.WriteString(w, "<html><h1>Granted</h1>")
	}))
	defer granted.Close()

	example := filepath.Join(testenv.Root(), "examples", "wasm-fetch")
	u.write("denied.jsonl", fmt.Sprintf(`{"action":"fetch","args":{"url":%q},"want":{"error":"denied","contains":"permissions.http"}}`, other.URL))
	u.sh(0, fmt.Sprintf("ohfw plugin test %q; ohfw plugin test %[1]q --cases denied.jsonl", example), "3 of 3.*1 of 1")

	u.write("plugin.wasm", u.read(example, "plugin.wasm"))
	u.write("plugin.toml", strings.Replace(u.read(example, "plugin.toml"), "*", granted.Listener.Addr().String(), 1))
	u.write(casesFile, fmt.Sprintf(`{"action":"fetch","args":{"url":%q},"want":{"content":"# Granted","extras":{"status":200}}}
{"action":"fetch","args":{"url":"%[1]s/away"},"want":{"error":"denied","contains":%q}}`, granted.URL, other.Listener.Addr()))
	u.sh(0, "ohfw plugin test", "2 of 2")
	if strayed.Load() {
		t.Error("it reached the other server")
	}
}

func FuzzPluginCases(f *testing.F) {
	f.Add(`{"action":"a","files":{"x":""},"want":{"contains":["a"],"extras":{"n":[1e9,{}]},"files":{"x":"y"},"verdict":"allow"}}` + "\r\n\n{\"settings\":{}}")
	f.Fuzz(func(t *testing.T, text string) {
		cases, err := parseCases("cases", text)
		if err != nil && !strings.HasPrefix(err.Error(), "cases:") {
			t.Fatalf("the error does not say where: %v", err)
		}
		for _, c := range cases {
			var extras any
			if decodeExactly(string(c.Want.Extras), &extras) == nil && subsetMisses("extras", extras, extras) != nil {
				t.Fatalf("%s differs from itself", c.Want.Extras)
			}
		}
	})
}
