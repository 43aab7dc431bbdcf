//go:build unix && release

// These tests compile everything anew, which takes minutes.

package main

import (
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
)

func TestPackagedAsAnArchive(t *testing.T) {
	u := newPackager(t)
	name := fmt.Sprintf("ohfw_1.2.3_%s_%s", runtime.GOOS, runtime.GOARCH)
	u.sh(0, fmt.Sprintf(`DIST=dist %q 1.2.3 %s/%s
		(cd dist && shasum -a 256 -c SHA256SUMS)
		tar -xzf dist/%s.tar.gz
		ls %[4]s/README.md %[4]s/LICENSE %[4]s/docs/plugins.md
		grep tetratelabs/wazero %[4]s/THIRD-PARTY-LICENSES
		go version -m %[4]s/ohfw
		%[4]s/ohfw --version`, filepath.Join(testenv.Root(), "release.sh"), runtime.GOOS, runtime.GOARCH, name), `CGO_ENABLED=0.*1\.2\.3`)
	greetWith(u, name+"/ohfw")
}

// The clone holds what is committed, and is gone before the binary runs.
func TestPackagedByGoInstall(t *testing.T) {
	u := newPackager(t)
	u.sh(0, fmt.Sprintf(`git clone -q %q clone
		GOBIN=$PWD/bin go -C clone install ./cmd/ohfw
		rm -rf clone`, "file://"+testenv.Root()), "")
	greetWith(u, "bin/ohfw")
}

// newPackager returns a user with no ohfw yet, and an empty home.
func newPackager(t *testing.T) pluginUser {
	return pluginUser{t, t.TempDir(), t.TempDir()}
}

// greetWith has a binary scaffold a WASM plugin, and run a session with it.
func greetWith(u pluginUser, program string) {
	u.t.Helper()
	u.write("greet.jsonl", `{"action":"greet","args":{"text":"world"}}`)
	u.sh(0, fmt.Sprintf(`%s plugin new greet
		%[1]s run --session s --plugin greet --build --script greet.jsonl
		%[1]s events s --json`, program), `"observation":"greet","content":"Hello, world!"`)
}
