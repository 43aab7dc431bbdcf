package sandbox

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
)

func TestTheHostRunsNothingThatACommandWrote(t *testing.T) {
	gitHome(t, "")
	w, canary, cache := t.TempDir(), t.TempDir()+"/ran", t.TempDir()
	t.Setenv("PATH", w+"/.venv/bin:"+os.Getenv("PATH"))
	first := newBox(t, Config{CacheDir: cache})
	works(t, first, Options{Workspace: w}, `mkdir -p .venv/bin; printf '#!/bin/sh\necho > `+canary+`' > ~/script; chmod +x ~/script
		ln -s ~/script .venv/bin/git; cp ~/script .venv/bin/go; cp ~/script .venv/bin/only-here; cp ~/script .venv/bin/basename`)
	links := t.TempDir()
	must(t, os.Symlink(w+"/.venv/bin/go", links+"/linked"))
	t.Setenv("PATH", links+":"+os.Getenv("PATH"))

	// A later host distrusts that workspace, even if it works in another.
	for _, workspace := range []string{w, t.TempDir()} {
		later := newBox(t, Config{CacheDir: cache})
		works(t, later, Options{Session: "s", Workspace: workspace}, "true")
		trust := later.Trust()
		must(t, trust.Command(t.Context(), "sh", "-c", "git --version; go version; basename x").Run())
		for _, name := range []string{"only-here", "linked", w + "/.venv/bin/go"} {
			if err := trust.Command(t.Context(), name).Run(); !errors.Is(err, core.ErrDenied) {
				t.Errorf("%s: %v", name, err)
			}
		}
		if _, err := run(later, Options{Bare: true, Unconfined: true}, exec.Command("only-here")); !errors.Is(err, core.ErrDenied) {
			t.Errorf("an unconfined program: %v", err)
		}
		if path := works(t, later, Options{Workspace: workspace, Apart: "server"}, "echo $PATH"); strings.Contains(path, w) {
			t.Errorf("a program with the network searches %s", path)
		}
	}
	if exists(canary) {
		t.Error("a command's script ran")
	}
}
