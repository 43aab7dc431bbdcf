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
	worktrees []string        // their .git files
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
	isNested := top != s.workspace && top != s.top
	if isNested && info.IsDir() && !exists(filepath.Join(dotGit, "HEAD")) {
		return // It is what `rm -r` left of a repository, and may now be removed.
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

// folder records a git folder, with those of its worktrees and submodules. top is its working tree.
func (s *gitScan) folder(dir, top string, depth int) {
	if redirect := filepath.Join(dir, "commondir"); s.text(redirect) != "" {
		s.redirects = append(s.redirects, redirect)
	}
	configs := s.configs(dir)
	if own := s.box.pathsIn(configs[0], "worktree", dir); depth > 0 && len(own) > 0 {
		top = own[0]
	}
	hooks := []string{filepath.Join(dir, "hooks")}
	for _, text := range configs {
		hooks = append(hooks, s.box.pathsIn(text, "hooksPath", top)...)
	}
	if global := s.box.userGit(s.workspace).hooks; global != "" && depth == 0 {
		hooks = append(hooks, under(top, global))
	}
	for _, folder := range hooks {
		s.hooks(folder, dir)
		if filepath.Base(folder) == "_" { // Husky's hooks only run those in the folder above.
			s.hooks(filepath.Dir(folder), dir)
		}
	}
	s.modules(filepath.Join(dir, "modules"), top, depth+1)
}

// configs records the config files of a git folder and its worktrees. It returns their texts, the main one first.
func (s *gitScan) configs(dir string) (texts []string) {
	var included []string
	read := func(c control) {
		text := s.config(c)
		texts = append(texts, text)
		included = append(included, s.box.pathsIn(text, "path", filepath.Dir(c.path))...)
	}
	read(control{filepath.Join(dir, "config"), emptyFile, dir})
	perWorktree := nothing
	if strings.Contains(strings.ToLower(texts[0]), "worktreeconfig") {
		perWorktree = emptyFile
	}
	read(control{filepath.Join(dir, "config.worktree"), perWorktree, dir})
	for _, entry := range readDir(filepath.Join(dir, "worktrees")) {
		own := filepath.Join(dir, "worktrees", entry.Name())
		s.worktree(own)
		read(control{filepath.Join(own, "config.worktree"), perWorktree, own})
	}
	for i := 0; i < min(len(included), maxIncludes); i++ { // Each may include more.
		read(control{included[i], emptyFile, dir})
	}
	return texts
}

// worktree records the git folder that a worktree has to itself.
func (s *gitScan) worktree(own string) {
	common := filepath.Join(own, "commondir")
	s.controls = append(s.controls, control{path: common})
	if strings.TrimSpace(readSmall(common)) != "../.." { // what git writes
		s.text(common)
	}
	dotGit := under(own, strings.TrimSpace(readSmall(filepath.Join(own, "gitdir"))))
	if gitDir(filepath.Dir(dotGit)) == own {
		s.worktrees = append(s.worktrees, resolve(dotGit))
	}
}

// hooks records a folder of hooks without reading them. owner is the git folder that obeys them.
func (s *gitScan) hooks(folder, owner string) {
	s.controls = append(s.controls, control{folder, emptyFolder, owner})
	entries := readDir(folder)
	if len(entries) == maxEntries { // There may be more.
		s.files[folder] = stamp(folder)
	}
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if strings.HasSuffix(path, ".sample") || entry.IsDir() {
			continue
		}
		s.files[path] = stamp(path)
		if entry.Type() == fs.ModeSymlink {
			s.controls = append(s.controls, control{path: path})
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
