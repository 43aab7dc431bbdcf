package sandbox

import (
	"bytes"
	"hash/maphash"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// gitScanner finds the files of a workspace that steer git. A command may have put anything
// there, so it reads little, and runs git only in the sandbox.
type gitScanner struct {
	box       *Sandbox
	workspace string
	top       string // of the repository around the workspace
	settings  []string
	seed      maphash.Seed
	indexes   map[string]gitIndex // by path, as last read
}

type gitIndex struct {
	stamp fingerprint
	links []string // the folders of the repositories that it holds
}

// fingerprint changes when a file does.
type fingerprint struct {
	mode fs.FileMode
	size int64
	hash uint64
}

// gitScan is what one scan has found.
type gitScan struct {
	*gitScanner
	files    map[string]fingerprint
	controls []control
	// redirects are files named commondir in the git folders of repositories, as opposed to worktrees.
	redirects []string
	seen      map[string]bool // the tops of repositories
}

func newGitScanner(box *Sandbox, workspace, top string) *gitScanner {
	s := &gitScanner{box: box, workspace: workspace, top: top, seed: maphash.MakeSeed(), indexes: map[string]gitIndex{}}
	s.settings = slices.DeleteFunc(slices.Clone(box.config.Settings), func(path string) bool { return !Holds(workspace, path) })
	return s
}

func (g *gitScanner) scan() *gitScan {
	s := &gitScan{gitScanner: g, files: map[string]fingerprint{}, seen: map[string]bool{}}
	for _, path := range g.settings {
		s.text(path)
	}
	s.repository(g.workspace)
	if g.top != "" {
		s.repository(g.top)
	}
	for _, entry := range readDir(g.workspace) {
		if entry.IsDir() && entry.Name() != ".git" {
			s.repository(filepath.Join(g.workspace, entry.Name()))
		}
	}
	// Git takes a folder with these for a repository, if the .git there is missing or broken.
	if exists(filepath.Join(g.workspace, "HEAD")) && exists(filepath.Join(g.workspace, "refs")) {
		s.folder(g.workspace, g.workspace, 0)
	}
	return s
}

// text records a file by its content, which it returns. An empty file is as good as none.
func (s *gitScan) text(path string) string {
	info, err := os.Stat(path)
	if err != nil || info.IsDir() || info.Size() == 0 && !slices.Contains(s.settings, path) {
		return ""
	}
	text := readSmall(path)
	s.files[path] = fingerprint{info.Mode(), info.Size(), maphash.String(s.seed, text)}
	if info.Size() > maxSmall {
		s.files[path] = stamp(path)
	}
	return text
}

// config records a file of settings, and returns its text.
func (s *gitScan) config(c control) string {
	s.controls = append(s.controls, c)
	return s.text(c.path)
}

func (s *gitScan) repository(top string) {
	dotGit := filepath.Join(top, ".git")
	info, err := os.Stat(dotGit)
	if err != nil || s.seen[resolve(top)] {
		return
	}
	s.seen[resolve(top)] = true
	if !info.IsDir() {
		s.config(control{path: dotGit})
	}
	dir := gitDir(top)
	if filepath.Base(filepath.Dir(dir)) == "worktrees" {
		s.folder(filepath.Dir(filepath.Dir(dir)), top, 0)
	} else {
		s.folder(dir, top, 0)
	}
	for _, link := range s.links(top, dir) {
		s.repository(link)
	}
}

// maxIncludes bounds the config files that are read for one git folder.
const maxIncludes = 32

// folder records a git folder, with those of its worktrees and submodules.
func (s *gitScan) folder(dir, top string, depth int) {
	if redirect := filepath.Join(dir, "commondir"); s.text(redirect) != "" {
		s.redirects = append(s.redirects, redirect)
	}
	main := filepath.Join(dir, "config")
	config := s.config(control{main, emptyFile, dir})
	perWorktree := nothing
	if strings.Contains(strings.ToLower(config), "worktreeconfig") {
		perWorktree = emptyFile
	}
	files := []string{main, filepath.Join(dir, "config.worktree")}
	for _, entry := range readDir(filepath.Join(dir, "worktrees")) {
		own := filepath.Join(dir, "worktrees", entry.Name())
		files = append(files, filepath.Join(own, "config.worktree"))
		s.controls = append(s.controls, control{path: filepath.Join(own, "commondir")})
		if strings.TrimSpace(readSmall(filepath.Join(own, "commondir"))) != "../.." { // what git writes
			s.text(filepath.Join(own, "commondir"))
		}
	}
	included := len(files)
	hooks := []string{filepath.Join(dir, "hooks")}
	for i := 0; i < min(len(files), included+maxIncludes); i++ {
		text := config
		switch {
		case i >= included:
			text = s.config(control{files[i], emptyFile, dir})
		case i > 0:
			text = s.config(control{files[i], perWorktree, filepath.Dir(files[i])})
		}
		files = append(files, s.box.pathsIn(text, "path", filepath.Dir(files[i]))...)
		hooks = append(hooks, s.box.pathsIn(text, "hooksPath", top)...)
	}
	if global := s.box.userGit(s.workspace).hooks; global != "" && depth == 0 {
		hooks = append(hooks, under(top, global))
	}
	for _, folder := range hooks {
		s.controls = append(s.controls, control{folder, emptyFolder, dir})
		s.hooks(folder)
	}
	s.modules(filepath.Join(dir, "modules"), top, depth+1)
}

// hooks records each hook without reading it.
func (s *gitScan) hooks(folder string) {
	entries := readDir(folder)
	if len(entries) == maxEntries { // There may be more.
		s.files[folder] = stamp(folder)
	}
	for _, entry := range entries {
		if path := filepath.Join(folder, entry.Name()); !strings.HasSuffix(path, ".sample") && !entry.IsDir() {
			s.files[path] = stamp(path)
		}
	}
}

// modules records the git folders of submodules, which lie as deep as their names are long.
func (s *gitScan) modules(dir, top string, depth int) {
	for _, entry := range readDir(dir) {
		path := filepath.Join(dir, entry.Name())
		switch {
		case !entry.IsDir() || depth > 8:
		case exists(filepath.Join(path, "HEAD")):
			s.folder(path, top, depth)
		default:
			s.modules(path, top, depth+1)
		}
	}
}

// links returns the repositories in a repository's index, into which `git status` would descend.
func (s *gitScan) links(top, dir string) []string {
	path := filepath.Join(dir, "index")
	index := gitIndex{stamp: stamp(path)}
	if index.stamp == s.indexes[path].stamp {
		return s.indexes[path].links
	}
	if mayHaveLinks(path) {
		listing, err := s.box.confinedGit(top, Options{}, "ls-files", "--stage", "-z")
		if err != nil { // Then each change to the index is reported.
			s.files[path] = index.stamp
			return nil
		}
		for entry := range strings.SplitSeq(listing, "\x00") {
			if _, name, _ := strings.Cut(entry, "\t"); strings.HasPrefix(entry, "160000 ") {
				index.links = append(index.links, filepath.Join(top, name))
			}
		}
	}
	s.indexes[path] = index
	return index.links
}

// mayHaveLinks spares most repositories a run of git. An entry for a repository has the
// mode 0160000, and an index that is split has an extension named "link".
func mayHaveLinks(index string) bool {
	data := []byte(readUpTo(index, maxIndex))
	return len(data) == maxIndex || bytes.Contains(data, []byte("link\x00")) || hasLinkMode(data)
}

const maxIndex = 32 << 20

// hasLinkMode reports whether any two bytes could be the lower half of such a mode,
// after the two zeros that git writes before them.
func hasLinkMode(index []byte) bool {
	for i := 2; i < len(index); i++ {
		if index[i]&0xf0 == 0xe0 && index[i-1] == 0 && index[i-2] == 0 {
			return true
		}
	}
	return false
}
