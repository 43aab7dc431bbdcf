package wasm_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/wasm"
)

func abiPage(t *testing.T) string {
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "abi.md"))
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestDocumentedGuest(t *testing.T) {
	testenv.Need(t, "clang")
	testenv.Need(t, "wasm-ld")
	block := func(language string) string {
		_, rest, _ := strings.Cut(abiPage(t), "```"+language+"\n")
		text, _, _ := strings.Cut(rest, "```")
		return text
	}
	command := strings.Fields(block("sh"))
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(cmd.Dir, "hello.c"), []byte(block("c")), 0o600); err != nil {
		t.Fatal(err)
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	g := open(t, wasm.Config{Path: filepath.Join(cmd.Dir, "plugin.wasm")})
	description, err := content(g.Call(t.Context(), wire.Request(wire.OpDescribe, "", "", ""), nil))
	if got := do(t, g, "s", "", ""); err != nil || !strings.Contains(description, `"kind":"hello"`) || got != "Hello from C." {
		t.Errorf("got %q and %q, %v", description, got, err)
	}
}

func TestEveryOperationIsDocumented(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(testenv.Root(), "internal", "wire", "ops.go"), nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	page, operations := abiPage(t), 0
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok && strings.HasPrefix(spec.Names[0].Name, "Op") {
			operations++
			if op := strings.Trim(spec.Values[0].(*ast.BasicLit).Value, `"`); !strings.Contains(page, "\n| `"+op+"` |") {
				t.Errorf("docs/abi.md lacks the operation %s", op)
			}
		}
	}
	if operations == 0 {
		t.Error("found no operations")
	}
}
