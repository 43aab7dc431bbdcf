package ohfw_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/ohfw/ohfw"

func goList(t *testing.T, env []string, args ...string) []string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list %v: %v", args, err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// layers lists the folders from the top. A package imports only its own layer,
// those below it, and internal packages, which in turn import only the lowest.
var layers = []string{
	"examples", "cmd", "server", "telemetry", "", "trajectory", "config", "agent", "llm", "plugins/builtin", "plugins",
	"plugins/sdk", "registry", "stream", "internal", "core",
}

func layer(path string) int {
	path = strings.TrimPrefix(strings.TrimPrefix(path, module), "/")
	found := slices.Index(layers, "")
	for i, name := range layers {
		if (path == name || strings.HasPrefix(path, name+"/")) && len(name) > len(layers[found]) {
			found = i
		}
	}
	return found
}

func TestImportsPointDown(t *testing.T) {
	for _, line := range goList(t, nil, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) && layer(imported) < layer(paths[0]) && !strings.HasSuffix(paths[0], "test") {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
}

func TestWhatIsLinked(t *testing.T) {
	const foreign = `{{if not .Standard}}{{.ImportPath}}{{end}}`
	wasm := []string{"GOOS=wasip1", "GOARCH=wasm"}
	for _, test := range []struct {
		env, args      []string
		only, excluded string
	}{
		{args: []string{"-f", foreign, "./core"}, only: `/core$`},
		{args: []string{"./core", "./stream", "./registry"}, excluded: `wazero|grpc|nats|openai|anthropic|go-plugin`},
		{env: wasm, args: []string{"-f", foreign, "./plugins/sdk"}, only: `/(core|internal/wire|plugins/sdk|jsonschema)$`},
		{env: wasm, args: []string{"./plugins/sdk"}, excluded: `^net/http$`},
		{args: []string{"."}, excluded: `/llm/provider|/catalogue`},
		{args: []string{"./cmd/ohfw"}, excluded: `nats-server|natstest|llmtest|openai-go|anthropic-sdk`},
	} {
		for _, path := range goList(t, test.env, append([]string{"-deps"}, test.args...)...) {
			if test.only != "" && !regexp.MustCompile(test.only).MatchString(path) || test.excluded != "" && regexp.MustCompile(test.excluded).MatchString(path) {
				t.Errorf("%v links %s", test.args, path)
			}
		}
	}
}
