package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
)

// shellBlocks returns the sh examples of a page.
func shellBlocks(t *testing.T, page string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testenv.Root(), page))
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(text, -1) {
		blocks = append(blocks, string(match[1]))
	}
	return blocks
}

// runShell runs commands in bash with ohfw on PATH, and checks that their output matches each pattern.
func runShell(t *testing.T, home, dir, commands string, patterns ...string) {
	t.Helper()
	binary(t)
	cmd := exec.CommandContext(t.Context(), testenv.Need(t, "bash"), "-euc", commands)
	cmd.Dir, cmd.Env = dir, environ(home)
	out, err := cmd.CombinedOutput()
	for _, pattern := range patterns {
		if err != nil || !regexp.MustCompile(pattern).Match(out) {
			t.Fatalf("%s: %v; want %s in:\n%s", commands, err, pattern, out)
		}
	}
}

func TestTheFirstCommandOfTheREADME(t *testing.T) {
	t.Parallel()
	runShell(t, newHome(t), testenv.Root(), shellBlocks(t, "README.md")[0],
		`0  run +shell .*Hello from bash`, `2  think +wasm-think .*Your thought has been logged\.`, `4  wordcount +process-wordcount .*11 words`, `events\.jsonl`)
}

func TestTheCommandsOfTheManual(t *testing.T) {
	t.Parallel()
	home, dir, blocks := newHome(t), t.TempDir(), shellBlocks(t, "docs/cli.md")
	runShell(t, home, dir, blocks[0], `2  run +shell .*6 hello\.txt`)
	runShell(t, home, dir, blocks[1], `hello +4 `, `\{"id":3,`)
	testenv.Need(t, "jq")
	runShell(t, home, filepath.Join(home, "events", "hello"), shellBlocks(t, "docs/concepts.md")[0], "3\tenvironment\t2\trun")
}
