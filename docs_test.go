package ohfw_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestTheTableOfActionsEqualsTheRegistry(t *testing.T) {
	answered, notices, _ := strings.Cut(read(t, "docs/actions.md"), "## Notices")
	rows := regexp.MustCompile("(?m)^\\| `.*").FindAllString(answered, -1)
	kinds := open(t, ohfw.Config{}).Registry().Kinds()
	if len(rows) != len(kinds) {
		t.Fatalf("%d rows for %d kinds", len(rows), len(kinds))
	}
	for i, kind := range kinds {
		var schema struct{ Required []string }
		_ = kind.Schema.Decode(&schema)
		var args []string
		for name := range kind.Schema.Object("properties").All() {
			if slices.Contains(schema.Required, name) {
				args = append(args, "**`"+name+"`**")
			} else if name != "thought" {
				args = append(args, "`"+name+"`")
			}
		}
		tool := strings.Split(rows[i], " | ")[2]
		if len(kind.Tools) > 0 {
			tool = "`" + kind.Tools[0].Name + "`"
		}
		if want := fmt.Sprintf("| `%s` | `%s` | %s | %s | `%s` |", kind.Kind, kind.Plugin, tool, strings.Join(args, ", "), kind.Observation); !strings.HasPrefix(rows[i], want) {
			t.Errorf("the row is\n%s, want\n%s", rows[i], want)
		}
	}
	notices, _, _ = strings.Cut(notices, "## Observations")
	for _, match := range regexp.MustCompile("(?m)^\\| `(\\w+)`").FindAllStringSubmatch(notices, -1) {
		if !core.IsNotice(match[1]) {
			t.Errorf("%s is not a notice", match[1])
		}
	}
}

// The Go in these pages is copied from examples, which tests run.
func TestGoInTheDocsComesFromExamples(t *testing.T) {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	examples := squeeze(read(t, "ohfw_test.go") + read(t, "examples/embed/main.go") + read(t, "examples/process-wordcount/wordcount/wordcount.go"))
	for _, page := range []string{"README.md", "docs/embedding.md"} {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
			if !strings.Contains(examples, squeeze(block[1])) {
				t.Errorf("%s has Go that no example has:\n%s", page, block[1])
			}
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	link, code := regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`), regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && slices.Contains([]string{".git", "testdata", "target"}, entry.Name()) {
			return fs.SkipDir
		}
		if filepath.Ext(path) == ".md" {
			for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(read(t, path), ""), -1) {
				if _, err := os.Stat(filepath.Join(filepath.Dir(path), match[1])); err != nil {
					t.Errorf("%s: %v", path, err)
				}
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
