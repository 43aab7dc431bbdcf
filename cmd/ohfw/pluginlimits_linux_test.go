package main

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/guesttest"
)

// module makes a plugin's folder, whose manifest ends in rest.
func (u pluginUser) module(name string, module []byte, rest string) {
	u.write(name+"/plugin.toml", fmt.Sprintf("name = %q\nversion = '1'\napi = 1\nruntime = 'wasm'\n%s\n", name, rest))
	u.write(name+"/plugin.wasm", string(module))
}

func TestAHostileModuleIsALoadError(t *testing.T) {
	u := newPluginUser(t)
	u.module("wide", guesttest.LocalsAcrossBranches(4000), "")
	u.module("deep", guesttest.LocalsInLoops(500), "")
	const capped = "ulimit -d 1048576; "
	u.sh(2, capped+"ohfw plugin info wide", "compiling it takes .*for a module of its size")
	u.sh(2, capped+"ohfw plugin info deep", "compiling it takes .*for a module of its size")
}

func TestPluginInfoNamesWhatWouldNotWork(t *testing.T) {
	u := newPluginUser(t)
	guard := func(kind string) []byte {
		return guesttest.Plugin(`{"api":1,"guards":[{"kinds":["`+kind+`"]}]}`, "", "deny").Bytes()
	}
	u.module("tool", guard("execute_bash"), "")
	u.sh(2, "ohfw plugin info tool", `list "run" instead`)
	u.sh(2, "ohfw run --script /dev/null --plugin tool", `list "run" instead`)

	u.module("absent", guard("deploy"), "")
	u.sh(0, "ohfw plugin info absent", "deploy.*guards nothing")
	u.sh(0, "ohfw run --script /dev/null --plugin absent", "deploy.*guards nothing")

	u.module("loop", guesttest.EndlessInitialize(), `limits.timeout = "1s"`)
	u.sh(2, "ohfw plugin info loop", `within 1s.*\[limits\] timeout`)
}

func TestIdleInstancesDoNotTakeAServerDown(t *testing.T) {
	u := newPluginUser(t)
	trapUnlessItGrows := guesttest.I32(112<<20>>16) + "\x40\x00" + guesttest.I32(-1) + "\x46\x04\x40\x00\x0b"
	u.module("large", guesttest.Plugin(`{"api":1,"handlers":[{"kind":"grow"}]}`, trapUnlessItGrows, "grown").Bytes(), "")

	// The server inherits the limit from a shell, as it sizes its budget when it starts.
	cmd := command(t, u.home, u.dir, "serve", "--json", "--address", "127.0.0.1:0", "--plugin", "large")
	cmd.Args = append([]string{"sh", "-c", `ulimit -d 3145728; exec "$0" "$@"`}, cmd.Args...)
	cmd.Path = "/bin/sh"
	s := serveWith(t, cmd, filepath.Join(t.TempDir(), "out"))
	for i := range 40 {
		id := fmt.Sprint("s", i)
		s.post("sessions", map[string]string{"id": id})
		answer := s.post("sessions/"+id+"/actions?wait=60", core.Object(`{"action":"grow","args":{}}`)).Object("answer")
		if answer.String("content") != "grown" {
			t.Fatalf("session %d: %s", i, answer)
		}
	}
}
