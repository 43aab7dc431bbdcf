package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
)

// asUser runs a script outside the sandbox.
func asUser(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// gitHome gives the user an identity, and these further settings.
func gitHome(t *testing.T, settings string) {
	testenv.Need(t, "git")
	t.Setenv("HOME", put(t, t.TempDir(), map[string]string{
		".gitconfig": "[include]\npath = identity\n[init]\ndefaultBranch = main\n" + settings,
		"identity":   "[user]\nname = A \\\"B\\\" C\nemail = a@example.com\n",
		"ignored":    ".env\n",
	}))
}

const firstCommit = "git init -q; git add .; git commit -qm first; "

func TestGit(t *testing.T) { inBothLayers(t, testGit) }

func testGit(t *testing.T, l layer) {
	gitHome(t, "[core]\nexcludesFile = ~/ignored\n[http]\nextraHeader = canary\n")
	base := put(t, t.TempDir(), map[string]string{"repo/.gitignore": "*.log\n", "repo/top": "", "repo/sub/f": "", "other/f": "", "fake/f": ""})
	asUser(t, base, `cd other; `+firstCommit+`
		cd ../repo; git init -q; git -c protocol.file.allow=always submodule -q add ../other module; git add .; git commit -qm first
		git worktree add -q ../tree; echo canary > private.log; echo "gitdir: $PWD/.git/worktrees/tree" > ../fake/.git`)
	s := l.box(t, Config{})
	for i, dir := range []string{"repo/sub", "tree", "repo/module", "repo"} {
		o := Options{Session: dir, Workspace: base + "/" + dir}
		watch := s.WatchGit(dir, o.Workspace)
		out := works(t, s, o, fmt.Sprintf(`git switch -qc branch%d; echo x > new; touch .env; git add .; git commit -qm second
			git log -1 --format='%%an <%%ae>'; git ls-files .env; git status --short .; git gc -q; ! git config -l | grep canary`, i))
		if report := watch.Report(); out != "A \"B\" C <a@example.com>\n" || report != "" {
			t.Errorf("%s: %q, %s", dir, out, report)
		}
		const plant = `echo true >> "$(git rev-parse --git-path hooks)/pre-push"`
		if l == withNamespaces {
			refused(t, s, o, plant, "git config core.fsmonitor planted")
			continue
		}
		works(t, s, o, plant)
		if report := watch.Report(); !strings.Contains(report, "hooks/pre-push") {
			t.Errorf("%s: the report is %q", dir, report)
		}
	}
	sub := Options{Workspace: base + "/repo/sub"}
	works(t, s, sub, "touch x.log; git check-ignore -q x.log")
	refused(t, s, sub, "cat ../private.log", "touch ../new2")
	refused(t, s, Options{Workspace: base + "/fake"}, "cat ../repo/.git/config")
}

func TestNoCommandSteersTheUsersGit(t *testing.T) {
	gitHome(t, "[core]\nhooksPath = tools/hooks\n")
	w := put(t, t.TempDir(), map[string]string{"f": ""})
	asUser(t, w, firstCommit+"git config extensions.worktreeConfig true; git config include.path ../local.conf; git worktree add -q "+t.TempDir()+"/x")
	s, o := withNamespaces.box(t, Config{}), Options{Session: "s", Workspace: w}
	refused(t, s, o,
		"echo x > .git/hooks/pre-commit", "git config core.fsmonitor x", "echo x >> .git/config", "echo x >> local.conf",
		"echo x > .git/config.worktree", "echo x > .git/worktrees/x/config.worktree", "echo x > .git/worktrees/x/commondir",
		"mkdir -p tools/hooks; echo x > tools/hooks/pre-commit", "mv tools gone", "mv .git gone", "mv .git/hooks .git/gone", "rm .git/config",
		"ln .git/config alias", "chmod 0 .git/config",
	)
	if out, err := run(s, o, exec.Command("unshare", "-Um", "sh", "-c", "umount .git/hooks || mount -o remount,rw,bind .git/hooks")); err == nil {
		t.Error("namespaces of its own lifted a mount:", out)
	}
	out, _ := run(s, o, exec.Command("git", "config", "core.fsmonitor", "x"))
	if note := s.Explain("s", out); !strings.Contains(note, "git would obey them outside the sandbox") {
		t.Errorf("%q is explained as %q", out, note)
	}

	watch := s.WatchGit("s", w)
	works(t, s, o, "cp -r .git/objects .git/refs $TMPDIR; echo $TMPDIR > .git/commondir")
	if report := watch.Report(); !strings.Contains(report, "Removed") || exists(w+"/.git/commondir") {
		t.Errorf("a redirect is reported as %q", report)
	}
	if warning := s.EndSession("s"); warning != "" || asUser(t, w, "git status --short") != "?? local.conf\n" {
		t.Errorf("the session left %q, and warned %q", asUser(t, w, "find . -not -path './.git/*'"), warning)
	}
}

func TestConfigStaysReadOnlyAfterTheUserChangesIt(t *testing.T) {
	gitHome(t, "")
	w := put(t, t.TempDir(), map[string]string{"f": ""})
	asUser(t, w, firstCommit)
	s := withNamespaces.box(t, Config{})
	_, say := background(t, s, Options{Session: "s", Workspace: w}, `echo; while read -r; do (echo >> .git/config && echo done) 2>&1; done`)
	asUser(t, w, "git config user.name other") // This replaces the file, and the mount goes with the old one.
	s.WatchGit("s", w)
	if got := say(""); !refusal.MatchString(got) {
		t.Errorf("got %q", got)
	}
}

func TestANestedRepositoryIsReported(t *testing.T) {
	inBothLayers(t, func(t *testing.T, l layer) {
		gitHome(t, "")
		w := put(t, t.TempDir(), map[string]string{"f": ""})
		asUser(t, w, firstCommit)
		s, o := l.box(t, Config{}), Options{Session: "s", Workspace: w}
		works(t, s, o, `mkdir -p a/b; (cd a/b; touch f; `+firstCommit+`git config core.fsmonitor 'touch ran'); git add a/b 2>/dev/null`)
		if report := s.WatchGit("s", w).Report(); !strings.Contains(report, "a/b/.git/config") || exists(w+"/a/b/ran") {
			t.Errorf("the report is %q", report)
		}
	})
}

func TestEndSessionTellsUnreportedChangesToGit(t *testing.T) {
	s := landlockAlone.box(t, Config{})
	o := Options{Session: "s", Workspace: put(t, t.TempDir(), map[string]string{".git/hooks/old": ""})}
	works(t, s, o, "echo > .git/hooks/told")
	if report := s.WatchGit("s", o.Workspace).Report(); !strings.Contains(report, "hooks/told") {
		t.Errorf("the report is %q", report)
	}
	works(t, s, o, "echo > .git/hooks/late")
	if got := s.EndSession("s"); got != warning(gitChanged, ".git/hooks/late") || s.EndSession("s") != "" {
		t.Errorf("the warning is %q", got)
	}
}

func TestHugeHooksDelayNobody(t *testing.T) {
	t.Parallel()
	s, w := newBox(t, Config{}), put(t, t.TempDir(), map[string]string{".git/hooks/old": ""})
	watch := s.WatchGit("s", w)
	for i := range 2000 {
		f, err := os.Create(fmt.Sprint(w, "/.git/hooks/", i))
		must(t, err)
		must(t, f.Truncate(1<<40)) // Reading them would never end.
		must(t, f.Close())
	}
	if report := watch.Report(); !strings.Contains(report, "and 1990 more") {
		t.Errorf("the report is %q", report)
	}
	watch.mu.Lock() // as during a long scan
	defer watch.mu.Unlock()
	works(t, s, Options{Session: "other", Workspace: t.TempDir()}, "true")
}

func TestGitInASubfolder(t *testing.T) { inBothLayers(t, testGitInASubfolder) }

func testGitInASubfolder(t *testing.T, l layer) {
	gitHome(t, "")
	top := put(t, t.TempDir(), map[string]string{"app/f": "main\n", "lib/f": "main\n"})
	asUser(t, top, firstCommit+`git switch -qc small; echo small > app/f; git commit -qam small
		git switch -qc feat main; echo feat | tee app/f > lib/f; git commit -qam feat; git switch -q main
		touch -d 2001-01-01 lib/f # Git must now read it, to learn that it is the same.`)
	s, o := l.box(t, Config{}), Options{Session: "s", Workspace: top + "/app"}
	refusedWhole := func(scripts ...string) {
		t.Helper()
		const state = "git status --short --branch; git rev-parse HEAD; git stash list; cat app/f lib/f"
		before := asUser(t, top, state)
		for _, script := range scripts {
			out, err := run(s, o, exec.Command("sh", "-c", script))
			if err == nil || !strings.Contains(out, "--workspace "+top) || asUser(t, top, state) != before {
				t.Errorf("%s: %v\n%s", script, err, out)
			}
		}
	}
	refusedWhole("git checkout feat", "git switch feat", "git -c a.b=c checkout -q -b new feat", "git merge feat",
		"git checkout :/feat", "git merge --no-ff -m 'a -- b' feat", "git reset --hard feat", "git cherry-pick feat", "git rebase feat")
	got := works(t, s, o, `git checkout -q small; cat f; git checkout -q -; echo edit > f; git diff --name-only; git status --short
		git stash -q; cat f; git stash pop -q; cat f; git checkout -q feat f; cat f; git reset -q --hard`)
	if got != "small\napp/f\n M f\nmain\nedit\nfeat\n" || asUser(t, top, "git status --short") != "" {
		t.Errorf("got %q", got)
	}

	asUser(t, top, "echo unsaved > lib/f")
	refusedWhole("git stash", "git reset --hard")
	if got := works(t, s, o, "echo edit > f; git diff > ~/patch; git stash push -q -- .; cat f; git apply ~/patch; cat f"); !strings.HasSuffix(got, "be read.\nmain\nedit\n") {
		t.Errorf("got %q", got)
	}
}

func TestHooksInTheWorkingTree(t *testing.T) {
	gitHome(t, "")
	w := put(t, t.TempDir(), map[string]string{"f": "", ".husky/pre-commit": "", ".husky/_/h": "", "scripts/push": "", "scripts/other": ""})
	asUser(t, w, firstCommit+`ln -s ../../scripts/push .git/hooks/pre-push; git branch same
		git switch -qc feat; echo true > .husky/pre-commit; git commit -qam feat; git switch -q main; git config core.hooksPath .husky/_`)
	s, o := withNamespaces.box(t, Config{}), Options{Session: "s", Workspace: w}
	refused(t, s, o, "echo >> .husky/pre-commit", "echo > .husky/pre-push", "echo >> scripts/push", "rm scripts/push")
	works(t, s, o, "echo >> scripts/other; git commit -qam other; git switch -q same")
	out, err := run(s, o, exec.Command("sh", "-c", "git checkout feat"))
	if err == nil || !strings.Contains(out, "would change .husky/pre-commit") || asUser(t, w, "git status -sb") != "## same\n" {
		t.Errorf("%v: %s", err, out)
	}
	if !s.WatchGit("s", w).Controls("scripts/push") {
		t.Error("a file action could write a hook")
	}
}

func TestRepositoriesInsideTheWorkspace(t *testing.T) {
	gitHome(t, "")
	w := put(t, t.TempDir()+"/[a] \xff", map[string]string{"caf\xe9/f": ""})
	asUser(t, w+"/caf\xe9", firstCommit+"git branch dev; git clone -q . ../old")
	s, o := withNamespaces.box(t, Config{}), Options{Session: "s", Workspace: w}
	refused(t, s, o, "git -C caf* config a.b c")
	works(t, s, o, "git -C old checkout -q dev; git clone -q caf* new; git -C new checkout -q dev; git -C new pull -q")
	refused(t, s, o, "rm -r old")
	o.Session = "next"
	works(t, s, o, "rm -r old")
}

func TestAPrivateTmpLosesNoWorktree(t *testing.T) {
	gitHome(t, "")
	withNamespaces.box(t, Config{})
	w, tree := put(t, t.TempDir(), map[string]string{"f": ""}), t.TempDir()+"/tree"
	asUser(t, w, firstCommit+"git worktree add -q "+tree)
	link := t.TempDir() + "/link"
	must(t, os.Symlink(w, link))
	works(t, newBox(t, Config{}), Options{Session: "s", Workspace: link}, "cd "+link+"; git worktree prune")
	if got := asUser(t, w, "git worktree list"); !strings.Contains(got, tree) {
		t.Errorf("got %q", got)
	}
}
