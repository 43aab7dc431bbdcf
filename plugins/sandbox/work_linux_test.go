package sandbox

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/internal/testenv"
)

func TestOrdinaryWork(t *testing.T) {
	t.Parallel()
	// Go's cache would start empty, and compiling the standard library takes long.
	goCache, err := exec.Command(testenv.Need(t, "go"), "env", "GOCACHE").Output()
	must(t, err)
	warm := strings.TrimSpace(string(goCache))
	for program, c := range map[string]struct {
		files        map[string]string
		script, want string
	}{
		"go": {map[string]string{
			"go.mod":    "module example.com/m\n\ngo 1.27.0\n\nrequire golang.org/x/sys v0.51.0\n",
			"m_test.go": "package m\n\nimport \"testing\"\n\nfunc TestM(t *testing.T) { t.TempDir() }\n",
			"cold/c.go": "package cold\n",
		}, "GOSUMDB=off go mod download golang.org/x/sys; go build ./cold; GOCACHE=" + warm + " go test -vet=off .", "ok  \texample.com/m"},
		"npm": {map[string]string{
			"package.json": `{"name":"m","scripts":{"test":"node test.js"}}`,
			"test.js":      "require('fs').mkdtempSync(require('os').tmpdir() + '/t'); console.log('passed')",
		}, "npm test", "passed"},
		"pytest": {map[string]string{
			"test_m.py": "import multiprocessing\n\ndef test_m(tmp_path):\n    (tmp_path / 'f').touch()\n    multiprocessing.Lock()\n",
		}, "pytest -q", "1 passed"},
		"cargo": {map[string]string{
			"Cargo.toml":  "[package]\nname = \"m\"\nversion = \"0.1.0\"\nedition = \"2024\"\n",
			"src/main.rs": `fn main() { println!("built") }`,
		}, "cargo build -q; target/debug/m", "built"},
	} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			testenv.Need(t, program)
			o := Options{Workspace: put(t, t.TempDir(), c.files)}
			if program == "go" {
				o.Write = []string{warm}
			}
			if out := works(t, newBox(t, Config{NoNetwork: true}), o, c.script); !strings.Contains(out, c.want) {
				t.Errorf("got %s", out)
			}
		})
	}
}

func TestDocumentedSettings(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "sandbox.md"))
	must(t, err)
	_, example, _ := strings.Cut(string(page), "```toml\n")
	example, _, _ = strings.Cut(example, "```")
	home := put(t, t.TempDir(), map[string]string{"config.toml": example, "datasets/f": ""})
	t.Setenv("HOME", home)
	settings, warnings, err := config.Load(config.Options{File: home + "/config.toml", Environ: []string{"HOME=" + home}})
	if err != nil || len(warnings) > 0 {
		t.Fatal(err, warnings)
	}
	c := settings.Sandbox
	s := newBox(t, Config{Read: c.Read, Write: c.Write, Hosts: c.Hosts, MaxMemory: c.MaxMemory, PassEnv: c.Env, Env: c.RuntimeStartupEnvVars})
	o := Options{Workspace: t.TempDir()}
	works(t, s, o, `cat `+home+`/datasets/f; test "$APP_MODE" = test`)
	refused(t, landlockAlone.box(t, Config{}), o, "cat "+home+"/datasets/f")
}
