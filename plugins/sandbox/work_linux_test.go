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
	s := newBox(t, Config{Read: c.Read, Write: c.Write, NoNetwork: c.Network == false, PassEnv: c.Env, Env: c.RuntimeStartupEnvVars})
	o := Options{Workspace: t.TempDir()}
	works(t, s, o, `cat `+home+`/datasets/f; test "$APP_MODE" = test; exec 3<>/dev/ptmx`)
	refused(t, newBox(t, Config{}), o, "cat "+home+"/datasets/f", "exec 3<>/dev/ptmx")
}

func TestGit(t *testing.T) {
	testenv.Need(t, "git")
	t.Setenv("HOME", put(t, t.TempDir(), map[string]string{
		".gitconfig": "[include]\npath = identity\n[core]\nexcludesFile = ~/ignored\n[http]\nextraHeader = canary\n",
		"identity":   "[user]\nname = A \\\"B\\\" C\nemail = a@example.com\n",
		"ignored":    ".env\n",
	}))
	base := put(t, t.TempDir(), map[string]string{"repo/.gitignore": "*.log\n", "repo/top": "", "repo/sub/f": "", "other/f": "", "fake/f": ""})
	setup := exec.Command("sh", "-ec", `cd other; git init -q; git add .; git commit -qm first
		cd ../repo; git init -q; git -c protocol.file.allow=always submodule -q add ../other module; git add .; git commit -qm first
		git worktree add -q ../tree; echo canary > private.log; echo "gitdir: $PWD/.git/worktrees/tree" > ../fake/.git`)
	setup.Dir = base
	if out, err := setup.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	s := newBox(t, Config{})
	for _, dir := range []string{"repo/sub", "tree", "repo/module", "repo"} {
		o := Options{Workspace: base + "/" + dir}
		watch := s.WatchGit(dir, o.Workspace)
		out := works(t, s, o, `echo x > new; touch .env; git add .; git commit -qm second; git log -1 --format='%an <%ae>'; git ls-files .env
			git status --short .; ! git config -l | grep canary`)
		if report := watch.Report(); out != "A \"B\" C <a@example.com>\n" || report != "" {
			t.Errorf("%s: %q, %s", dir, out, report)
		}
		works(t, s, o, `echo true >> "$(git rev-parse --git-path hooks)/pre-push"`)
		if report := watch.Report(); !strings.Contains(report, "hooks/pre-push") {
			t.Errorf("%s: the report is %q", dir, report)
		}
	}
	sub := Options{Workspace: base + "/repo/sub"}
	works(t, s, sub, "touch x.log; git check-ignore -q x.log")
	refused(t, s, sub, "cat ../private.log", "touch ../new2")
	refused(t, s, Options{Workspace: base + "/fake"}, "cat ../repo/.git/config")
}

func TestEndSessionTellsUnreportedChangesToGit(t *testing.T) {
	s := newBox(t, Config{})
	o := Options{Session: "s", Workspace: put(t, t.TempDir(), map[string]string{".git/hooks/old": ""})}
	works(t, s, o, "touch .git/hooks/told")
	if report := s.WatchGit("s", o.Workspace).Report(); !strings.Contains(report, "hooks/told") {
		t.Errorf("the report is %q", report)
	}
	works(t, s, o, "touch .git/hooks/late")
	if got := s.EndSession("s"); got != warning(gitChanged, ".git/hooks/late") || s.EndSession("s") != "" {
		t.Errorf("the warning is %q", got)
	}
}
