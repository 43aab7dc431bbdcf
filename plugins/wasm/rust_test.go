package wasm_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/guesttest"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/wasm"
)

func TestRustExample(t *testing.T) {
	t.Parallel()
	const target = "wasm32-unknown-unknown"
	out := filepath.Join(testenv.CacheDir(), "cargo")
	cmd := exec.Command(guesttest.NeedRustWASM(t, "cargo"), "build", "--locked", "--release", "--target", target, "--target-dir", out)
	cmd.Dir = filepath.Join(testenv.Root(), "examples", "wasm-rust")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	guest := open(t, wasm.Config{Path: filepath.Join(out, target, "release", "wasm_rust.wasm"), CacheDir: testenv.CacheDir()})

	files := map[string]wire.Message{
		"package.json": wire.OK("\ufeff" + `{"scripts": {"test": "go test"}, "ids": [12345678901234567890123]}`),
		"notes.txt":    wire.OK("plain text"),
		"gone.json":    wire.OK(),
		"../x.json":    wire.Fail(core.Errorf(core.ErrDenied, "outside the workspace")),
	}
	call := func(request wire.Message) string {
		reply, err := guest.Call(t.Context(), request, func(_ context.Context, m wire.Message) wire.Message { return files[m[1]] })
		if err != nil {
			reply = wire.Fail(err)
		}
		return strings.Join(reply, "|")
	}
	if got := call(wire.Request(wire.OpDescribe, "", "", "")); !strings.Contains(got, `"kind":"json_get"`) {
		t.Errorf("described as %s", got)
	}
	for args, want := range map[core.Object]string{
		`{"path":"package.json","pointer":"/scripts/test"}`: `ok|"go test"|{"path":"package.json",`,
		`{"path":"package.json","pointer":"/ids/0"}`:        `ok|12345678901234567890123|`,
		`{"path":"package.json","pointer":"/scripts/a/b"}`:  `handler_failed|package.json: nothing is at /scripts/a/b; /scripts has the keys ["test"]`,
		`{"path":"package.json","pointer":"scripts"}`:       `invalid_arguments|a pointer starts with a slash`,
		`{"path":"notes.txt","pointer":""}`:                 `handler_failed|notes.txt: not JSON`,
		`{"path":"gone.json","pointer":""}`:                 `handler_failed|gone.json: no such file`,
		`{"path":"../x.json","pointer":""}`:                 `denied|outside the workspace`,
		// No host would send these arguments. The guest panics, and its message comes through.
		`{}`: "path is a string",
	} {
		if got := call(wire.CallRequest(wire.OpHandle, "json_get", &core.Call{Session: "s", Args: args})); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}
