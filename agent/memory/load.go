package memory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ohfw/ohfw/internal/textfile"
)

var (
	// instructionFiles are read from the top of the workspace, in any letter case.
	instructionFiles = []string{"AGENTS.md", "AGENT.md", "CLAUDE.md", "GEMINI.md", ".cursorrules", ".openhands_instructions"}
	// sharedDirs hold skills in a workspace and in the user's home folder alike.
	sharedDirs = []string{".agents/skills", ".openhands/skills", ".openhands/microagents"}
)

const (
	maxFile     = 1 << 20
	maxBytes    = 64 << 20 // of all files
	maxEntries  = 20_000   // files and folders looked at, in the workspace and in each of the user's folders
	maxDepth    = 8
	maxProblems = 100
)

// library is what a workspace and the user's folders held at one moment. It never changes.
type library struct {
	skills   []*skill
	byName   map[string]*skill // by folded name
	onDemand bool              // there is something that only invoke_skill shows
	problems []problem
	parsed   map[location]parsed
}

// location names a file in the workspace or in one of the user's folders.
type location struct{ base, file string }

type problem struct {
	file, cause string
	loaded      bool // only part of the file is ignored
}

// remark is the error for a part of a file that is ignored.
type remark string

func (r remark) Error() string { return string(r) }

// parsed is the outcome for one version of a file.
type parsed struct {
	skill *skill
	err   error
	info  fs.FileInfo
}

// tree is a folder's files. An [os.Root] is a tree that no link leads out of.
type tree interface {
	OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error)
	Stat(name string) (fs.FileInfo, error)
}

// userTree follows links, as users link their skills in from elsewhere.
type userTree string

func (t userTree) OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error) {
	return os.OpenFile(filepath.Join(string(t), name), flag, perm)
}

func (t userTree) Stat(name string) (fs.FileInfo, error) {
	return os.Stat(filepath.Join(string(t), name))
}

// open does not wait if name turns out to be a pipe.
func open(t tree, name string) (*os.File, error) {
	return t.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func readText(t tree, name string) (string, error) {
	f, err := open(t, name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", errors.New("it is not a regular file")
	}
	data, err := io.ReadAll(textfile.NewReader(io.LimitReader(f, maxFile+1)))
	if size, _ := f.Seek(0, io.SeekCurrent); size > maxFile {
		return "", fmt.Errorf("it is over the limit of %d MiB", maxFile>>20)
	}
	if slices.Contains(data, 0) {
		return "", errors.New("it is not text; save it as UTF-8")
	}
	text := strings.ReplaceAll(strings.ToValidUTF8(string(data), "\uFFFD"), "\r\n", "\n")
	return strings.ReplaceAll(text, "\r", "\n"), err
}

// loader builds a library. It is in one tree at a time.
type loader struct {
	*library
	ctx   context.Context
	old   *library
	off   map[string]bool
	bytes int64

	tree    tree
	base    string
	local   bool
	entries int
}

// load reads the library, parsing only the files that differ from old's.
func load(ctx context.Context, cfg *Config, workspace string, old *library) *library {
	lib := &library{byName: make(map[string]*skill, len(old.byName)), parsed: make(map[location]parsed, len(old.parsed))}
	l := &loader{library: lib, ctx: ctx, old: old, off: map[string]bool{}}
	for _, name := range cfg.Disabled {
		l.off[fold(name)] = true
	}
	if workspace != "" {
		l.workspace(workspace)
	}
	for _, dir := range cfg.Dirs {
		l.tree, l.base, l.local, l.entries = userTree(dir), dir, false, 0
		l.skillsIn(".")
	}
	size := 0
	for _, s := range lib.skills {
		size += len(s.body) + sectionCost
		lib.onDemand = lib.onDemand || s.advertised || s.folder != "" && !s.local || size > min(instructionBudget, knowledgeBudget)
	}
	return lib
}

func (l *loader) workspace(dir string) {
	l.base, l.local = dir, true
	root, err := os.OpenRoot(dir)
	if err != nil {
		l.report(".", err)
		return
	}
	defer root.Close()
	l.tree = root
	entries := l.list(".")
	for _, want := range instructionFiles {
		for _, entry := range entries {
			if name := entry.Name(); strings.EqualFold(name, want) {
				l.add(name, func(text string) (*skill, error) {
					return &skill{name: name, alias: strings.TrimSuffix(want, ".md"), body: strings.TrimSpace(text), always: true}, nil
				})
			}
		}
	}
	for _, dir := range append(slices.Clip(sharedDirs), ".claude/skills") {
		l.skillsIn(dir)
	}
}

func (l *loader) skillsIn(top string) {
	if info, err := l.tree.Stat(top); err == nil {
		l.walk(top, "", []fs.FileInfo{info})
	} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		l.report(top, err)
	}
}

// walk reads the folder rel under top. above are the folders on the way, itself included.
func (l *loader) walk(top, rel string, above []fs.FileInfo) {
	dir := path.Join(top, rel)
	entries := l.list(dir)
	if i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return strings.EqualFold(e.Name(), skillFile) }); i >= 0 {
		l.addSkill(dir, entries[i].Name())
		if rel != "" { // Its other files belong to the skill.
			return
		}
		entries = slices.Delete(entries, i, i+1)
	}
	for _, entry := range entries {
		name, ext := path.Join(rel, entry.Name()), path.Ext(entry.Name())
		file := path.Join(top, name)
		if l.entries++; l.entries > maxEntries || l.ctx.Err() != nil {
			l.report(top, fmt.Errorf("it holds over %d files and folders; the rest are left out", maxEntries))
			return
		}
		switch {
		case entry.Name()[0] == '.' || entry.Name() == "node_modules" || strings.EqualFold(entry.Name(), "README.md"):
		case strings.EqualFold(ext, ".md") && !entry.IsDir():
			l.add(file, func(text string) (*skill, error) { return parse(strings.TrimSuffix(name, ext), text, false) })
		case entry.Type().IsRegular():
		case l.unchanged(file + "/" + skillFile): // The folder need not be listed.
			l.addSkill(file, skillFile)
		default:
			info, err := l.tree.Stat(file)
			switch {
			case err != nil:
				l.report(file, err)
			case !info.IsDir() || slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			case len(above) > maxDepth:
				l.report(file, fmt.Errorf("it is over %d folders deep", maxDepth))
			default:
				l.walk(top, name, append(above, info))
			}
		}
	}
}

// list returns a folder's entries by name.
func (l *loader) list(dir string) []fs.DirEntry {
	f, err := open(l.tree, dir)
	if err != nil {
		l.report(dir, err)
		return nil
	}
	defer f.Close()
	entries, err := f.ReadDir(-1)
	if err != nil {
		l.report(dir, err)
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries
}

func (l *loader) addSkill(dir, name string) {
	l.add(path.Join(dir, name), func(text string) (*skill, error) {
		s, err := parse(filepath.Base(filepath.Join(l.base, dir)), text, true)
		if err == nil {
			s.folder = dir
		}
		return s, err
	})
}

// add puts a file's skill in the library, unless it is disabled, empty or there already.
func (l *loader) add(file string, parse func(text string) (*skill, error)) {
	s, err := l.read(file, parse)
	if err != nil {
		l.report(file, err)
		return
	}
	key := fold(s.name)
	if l.off[key] || s.alias != "" && l.off[fold(s.alias)] {
		return
	}
	if s.remark != "" {
		l.report(file, remark(s.remark))
	}
	switch other := l.byName[key]; {
	case other != nil && other.base == s.base && other.body != s.body:
		l.report(file, fmt.Errorf("another skill is named %q; rename one", s.name))
	case other == nil && s.body != "":
		l.byName[key], l.skills = s, append(l.skills, s)
	}
}

// unchanged reports whether a file is the one that the old library read, and if so
// carries its outcome over. It reads nothing, so it can take the direct path, where
// an [os.Root] would open each folder on the way.
func (l *loader) unchanged(file string) bool {
	key := location{l.base, file}
	if _, done := l.parsed[key]; done {
		return true
	}
	p, known := l.old.parsed[key]
	if !known {
		return false
	}
	info, err := os.Stat(filepath.Join(l.base, file))
	if err != nil || !os.SameFile(p.info, info) || p.info.Size() != info.Size() || !p.info.ModTime().Equal(info.ModTime()) {
		return false
	}
	l.parsed[key] = p
	return true
}

func (l *loader) read(file string, parse func(text string) (*skill, error)) (*skill, error) {
	key := location{l.base, file}
	if l.unchanged(file) {
		p := l.parsed[key]
		if err := l.count(p.info); err != nil {
			return nil, err
		}
		return p.skill, p.err
	}
	info, err := l.tree.Stat(file)
	if err == nil {
		err = l.count(info)
	}
	if err != nil {
		return nil, err
	}
	text, err := readText(l.tree, file)
	if err != nil {
		return nil, err
	}
	p := parsed{info: info}
	if p.skill, p.err = parse(text); p.err == nil {
		p.skill.base, p.skill.local = l.base, l.local
	}
	// A file that has just changed can change again within its clock's tick.
	if time.Since(info.ModTime()).Abs() > 2*time.Second {
		l.parsed[key] = p
	}
	return p.skill, p.err
}

// count adds a file to the size of all.
func (l *loader) count(info fs.FileInfo) error {
	if l.bytes += min(info.Size(), maxFile); l.bytes > maxBytes {
		return fmt.Errorf("the files before it reach the limit of %d MiB for all skills", maxBytes>>20)
	}
	return nil
}

func (l *loader) report(file string, err error) {
	_, loaded := errors.AsType[remark](err)
	p := problem{filepath.Join(l.base, file), cause(err), loaded}
	if len(l.problems) < maxProblems && !slices.Contains(l.problems, p) {
		l.problems = append(l.problems, p)
	}
}

// cause is an error's text without the path, which the caller names.
func cause(err error) string {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return strings.Replace(err.Error(), "path escapes from parent", "it is a link that is absolute or leads outside; put the file itself there", 1)
}
