package memory

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/suggest"
	"github.com/ohfw/ohfw/plugins/sdk"
)

const invokeDescription = "Read a skill: instructions that the user or the workspace keeps for a kind of task. " +
	"Give its name, or words to search for. With neither, it lists the skills. It runs nothing."

const (
	pageSize  = 24_000
	maxListed = 4_000 // bytes of the names of a skill's files
)

func (m *memory) invoke(ctx context.Context, call *sdk.Call, args core.SkillArgs) (core.Result, error) {
	lib, err := m.library(ctx, call.Workspace, true)
	if err != nil {
		return core.Result{}, err
	}
	if args.Name == "" {
		return core.Result{Content: cmp.Or(lib.search(args.Search), "No skill matches."), Extras: "{}"}, nil
	}
	s, err := lib.find(args.Name)
	if err == nil && s.userOnly && call.Source != core.SourceUser {
		err = m.calledUp(ctx, call.Session, s)
	}
	if err != nil {
		return core.Result{}, err
	}
	text, err := s.read(args)
	return core.Result{Content: text, Extras: core.Object("").With("name", s.name)}, err
}

func (lib *library) search(query string) string {
	words := strings.Fields(fold(query))
	return catalogue(lib.skills, func(s *skill) bool {
		about := fold(s.name + " " + s.description)
		return !s.userOnly && !s.always && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(about, word) })
	})
}

func (lib *library) find(name string) (*skill, error) {
	s := lib.byName[fold(strings.TrimPrefix(name, "/"))]
	if s == nil {
		var names []string
		for _, s := range lib.skills {
			if !s.userOnly {
				names = append(names, s.name)
			}
		}
		if near := suggest.Closest(name, names); near != "" {
			return nil, core.Errorf(core.ErrInvalidArguments, "There is no skill %.80q. Did you mean %q?", name, near)
		}
		return nil, core.Errorf(core.ErrInvalidArguments, `There is no skill %.80q. Give words in "search" to find one.`, name)
	}
	return s, nil
}

// calledUp fails unless the user has called up the skill in this session.
func (m *memory) calledUp(ctx context.Context, session string, s *skill) error {
	if _, ok := m.briefing(session).called.Load(s.name); ok {
		return nil
	}
	if m.Events != nil {
		for e, err := range m.Events(ctx, session, 0) {
			if err != nil {
				return fmt.Errorf("reading the user's messages from the log: %w", err)
			}
			if e.Action == core.KindMessage && e.Source == core.SourceUser && e.Plugin == "" && s.trigger(fold(e.Args.String("content"))) != "" {
				return nil
			}
		}
	}
	return core.Errorf(core.ErrDenied, "Only the user can call up the skill %q, by writing /%[1]s.", s.name)
}

// read returns a page of the skill's instructions, or of another of its files.
func (s *skill) read(args core.SkillArgs) (string, error) {
	text, footer := s.body, ""
	if s.folder == "" && args.File != "" {
		return "", core.Errorf(core.ErrInvalidArguments, "The skill %q has no other files.", s.name)
	}
	if s.folder != "" {
		root, err := s.openFolder()
		if err != nil {
			return "", err
		}
		defer root.Close()
		if args.File == "" {
			footer = "\n\n" + s.whereabouts() + otherFiles(root)
		} else if text, err = readOther(root, args.File); err != nil {
			return "", core.Errorf(core.ErrInvalidArguments, "Cannot read %.200q of the skill %q: %s.%s", args.File, s.name, cause(err), otherFiles(root))
		}
	}
	if args.Offset < 0 || args.Offset > len(text) {
		return "", core.Errorf(core.ErrInvalidArguments, "The offset must be between 0 and %d.", len(text))
	}
	return page(text, args.Offset, pageSize) + footer, nil
}

// openFolder returns the skill's folder, which no link may lead out of.
func (s *skill) openFolder() (*os.Root, error) {
	if !s.local {
		return os.OpenRoot(filepath.Join(s.base, s.folder))
	}
	workspace, err := os.OpenRoot(s.base)
	if err != nil {
		return nil, err
	}
	defer workspace.Close()
	return workspace.OpenRoot(s.folder)
}

func (s *skill) whereabouts() string {
	if s.local {
		return "This skill's folder is " + s.folder + " in the workspace."
	}
	return fmt.Sprintf(`This skill's folder is %s, which commands may be unable to reach; invoke_skill with "file" reads from it.`, filepath.Join(s.base, s.folder))
}

// readOther refuses hidden files, which is where a skill's scripts keep their credentials.
func readOther(root *os.Root, name string) (string, error) {
	name = filepath.ToSlash(filepath.Clean(name))
	if !filepath.IsLocal(name) || strings.Contains("/"+name, "/.") {
		return "", fmt.Errorf("it is hidden or outside the skill's folder")
	}
	return readText(root, name)
}

func otherFiles(root *os.Root) string {
	var names strings.Builder
	seen := 0
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		switch seen++; {
		case err != nil || name == "." || strings.EqualFold(name, skillFile):
		case names.Len() > maxListed || seen > maxEntries:
			names.WriteString("\n- and more")
			return fs.SkipAll
		case entry.Name()[0] == '.' || entry.Name() == "node_modules":
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir():
			names.WriteString("\n- " + oneLine(name))
		}
		return nil
	})
	if names.Len() == 0 {
		return ""
	}
	return " Its other files:" + names.String()
}
