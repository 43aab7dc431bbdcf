package sandbox

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file fits the git that commands run to what they cannot write.

//go:embed careful-git.sh
var carefulGit string

// Paths in a workspace's home folder.
const (
	carefulBin   = ".config/git/careful"
	pinnedConfig = ".config/git/pinned"
)

// isSubfolder reports whether commands can write only a part of the repository around them.
func (s *Sandbox) isSubfolder(workspace string) bool {
	top := s.repositoryAround(workspace).top
	allWritable := slices.ContainsFunc(s.config.Write, func(path string) bool { return within(resolve(path), top) })
	return top != "" && top != workspace && !allWritable
}

// adaptGit prepares the home folder of a process that is about to start.
func (s *Sandbox) adaptGit(p *policy) {
	home, err := os.OpenRoot(p.home)
	if err != nil {
		return
	}
	defer home.Close()
	// Git would note a new branch's upstream in the repository's config, and fail where that is read-only.
	replaceFile(home, pinnedConfig+"-branches", "[branch]\n\tautoSetupMerge = false\n")
	replaceFile(home, pinnedConfig, includeForPinned(p.View.Pins, filepath.Base(pinnedConfig)+"-branches"))
	if script := s.carefulGitFor(p); script != "" {
		replaceFile(home, carefulBin+"/git", script)
		p.bin = filepath.Join(p.home, carefulBin)
	}
}

// includeForPinned returns config that includes a file in each repository whose own config is pinned.
func includeForPinned(pins []bind, file string) string {
	literal := strings.NewReplacer(`\`, `\\\\`, `"`, `\"`, `*`, `\\*`, `?`, `\\?`, `[`, `\\[`, "\n", "?")
	var config strings.Builder
	for _, pin := range pins {
		if pin.ReadOnly && filepath.Base(pin.Path) == "config" {
			dir := literal.Replace(filepath.Dir(pin.Path))
			fmt.Fprintf(&config, "[includeIf \"gitdir:%s\"]\n\tpath = %s\n", dir, file)
			fmt.Fprintf(&config, "[includeIf \"gitdir:%s/worktrees/\"]\n\tpath = %s\n", dir, file)
		}
	}
	return config.String()
}

// carefulGitFor returns the script that stands in for git, or "" if git can write the whole working tree.
func (s *Sandbox) carefulGitFor(p *policy) string {
	top := s.repositoryAround(p.workspace).top
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	var hooks []string
	for _, pin := range p.View.Pins {
		name, inside := strings.CutPrefix(pin.Path, top+"/")
		if top != "" && inside && pin.ReadOnly && !strings.Contains(pin.Path+"/", "/.git/") {
			hooks = append(hooks, quote(":(top,literal)"+name))
		}
	}
	subfolder := ""
	if s.isSubfolder(p.workspace) {
		subfolder = strings.TrimPrefix(p.workspace, top+"/")
	}
	if subfolder == "" && hooks == nil {
		return ""
	}
	git, err := s.Trust(p.workspace).LookPath("git")
	if err != nil {
		return ""
	}
	inHooks := ":"
	if hooks != nil {
		inHooks = `"$@" -- ` + strings.Join(hooks, " ")
	}
	settings := fmt.Sprintf("git=%s top=%s subfolder=%s\nin_hooks() { %s; }", quote(git), quote(top), quote(subfolder), inHooks)
	return strings.Replace(carefulGit, "#SETTINGS", settings, 1)
}
