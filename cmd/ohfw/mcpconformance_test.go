package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/builtin/mcp"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

// unsupportedScenarios starts the names of those for skills over MCP, an extension that needs resources.
const unsupportedScenarios = "sep-2640-"

// TestMCPConformance runs the official suite's client scenarios. For each, the
// suite starts this test again, which then plays a user of the ohfw binary.
func TestMCPConformance(t *testing.T) {
	if scenario := os.Getenv("MCP_CONFORMANCE_SCENARIO"); scenario != "" {
		playScenario(t, scenario, flag.Arg(0))
		return
	}
	t.Parallel()
	program := filepath.Join(mcpPackages(t), "node_modules", "@modelcontextprotocol", "conformance", "dist", "index.js")
	if !exists(program) {
		testenv.Missing(t, "the folder in OHFW_TEST_NPM lacks @modelcontextprotocol/conformance")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for selection, scenarios := range map[string]int{"--suite=all": 48, "--requirements=2026-07-28": 39} {
		t.Run(selection, func(t *testing.T) {
			results := t.TempDir()
			suite := exec.CommandContext(t.Context(), "node", program,
				"client", selection, "--timeout=180000", "--output-dir", results, "--command", self+" -test.run=TestMCPConformance$")
			suite.Env = append(os.Environ(), "OHFW_TEST_BINARY="+binary(t), "GORACE=atexit_sleep_ms=0")
			out, _ := suite.CombinedOutput()
			outcomes := regexp.MustCompile(`(?m)^([✓✗]) (\S+): (\d+) passed.*`).FindAllStringSubmatch(string(out), -1)
			if len(outcomes) != scenarios {
				t.Fatalf("%d scenarios ran, and docs/mcp.md says %d:\n%s", len(outcomes), scenarios, out)
			}
			passed := 0
			for _, outcome := range outcomes {
				if !strings.HasPrefix(outcome[2], unsupportedScenarios) && checkScenario(t, results, outcome[2], outcome[1] == "✓" && outcome[3] != "0") {
					passed++
				}
			}
			t.Logf("%d of %d scenarios pass", passed, len(outcomes))
		})
	}
}

// checkScenario wants the suite's checks to have passed, and ohfw to have done what the user expected.
func checkScenario(t *testing.T, results, scenario string, checksPassed bool) bool {
	folders, _ := filepath.Glob(filepath.Join(results, scenario+"-2???-*"))
	if len(folders) != 1 {
		t.Fatalf("%s has the results %q", scenario, folders)
	}
	said, _ := os.ReadFile(filepath.Join(folders[0], "stdout.txt"))
	if checksPassed && strings.HasPrefix(string(said), "PASS") {
		return true
	}
	var checks []struct{ ID, Status, Description, ErrorMessage string }
	data, _ := os.ReadFile(filepath.Join(folders[0], "checks.json"))
	_ = json.Unmarshal(data, &checks)
	for _, check := range checks {
		if check.Status == "FAILURE" || check.Status == "WARNING" {
			said = fmt.Appendln(said, check)
		}
	}
	t.Errorf("%s:\n%s", scenario, said)
	return false
}

// scenarioFailures are the scenarios in which no call can succeed, with what ohfw must say.
var scenarioFailures = map[string]string{
	"initialize":                    `No MCP server has a tool \"test-tool\"."`,
	"request-metadata":              `No MCP server has a tool \"test-tool\"."`,
	"json-schema-ref-no-deref":      "Method not found",
	"auth/scope-retry-limit":        "which the sign-in did not grant",
	"auth/resource-mismatch":        "which is not its own address",
	"auth/iss-supported-missing":    "none was received",
	"auth/iss-wrong-issuer":         "does not match expected issuer",
	"auth/iss-unexpected":           "does not match expected issuer",
	"auth/iss-normalized":           "does not match expected issuer",
	"auth/metadata-issuer-mismatch": "does not match issuer",
}

// playScenario calls the server's tools. Whenever ohfw says to run a command, it does so and tries again.
func playScenario(t *testing.T, scenario, address string) {
	if strings.HasPrefix(scenario, unsupportedScenarios) {
		return
	}
	given := core.Object(os.Getenv("MCP_CONFORMANCE_CONTEXT"))
	home, dir := t.TempDir(), t.TempDir()
	server := map[string]any{"url": address, "oauth": scenarioOAuth(t, home, scenario, given), "acceptDefaults": !strings.HasPrefix(scenario, "auth/")}
	mcpWrite(t, home, "mcp.json", string(core.ObjectOf(map[string]any{"mcpServers": map[string]any{"it": server}})))
	script := ""
	for _, call := range scenarioCalls(t, scenario, address, given) {
		script += string(core.Object(`{"action":"call_tool_mcp"}`).With("args", call)) + "\n"
	}
	mcpWrite(t, dir, "script.jsonl", script)

	advice := regexp.MustCompile("; run `ohfw (mcp login [^`]*)`")
	args, said := []string{"run", "--script", "script.jsonl"}, ""
	for range 10 {
		cmd := exec.CommandContext(t.Context(), os.Getenv("OHFW_TEST_BINARY"), append(args, "--json")...)
		cmd.Dir, cmd.Env = dir, append(environ(home), "BROWSER=true")
		said = visitPages(t, cmd)
		if next := advice.FindStringSubmatch(said); next != nil {
			args = strings.Fields(next[1])
		} else if args[0] == "mcp" && cmd.ProcessState.Success() {
			args = []string{"run", "--script", "script.jsonl"}
		} else {
			break
		}
	}
	if want := cmp.Or(scenarioFailures[scenario], `"observation":"mcp"`); !strings.Contains(said, want) {
		t.Errorf("%q is missing from what ohfw %q said:\n%s", want, args, said)
	}
}

// visitPages runs a command with --json, opens each address that it prints, and returns all that it said.
func visitPages(t *testing.T, cmd *exec.Cmd) string {
	var stdout, stderr strings.Builder
	cmd.Stderr = &stderr
	pipe, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(pipe); lines.Scan(); {
		stdout.WriteString(lines.Text() + "\n")
		if page := core.Object(lines.Text()).String("url"); page != "" {
			response, err := http.Get(page)
			if err != nil {
				t.Fatal(err)
			}
			_ = response.Body.Close()
		}
	}
	_ = cmd.Wait()
	return stdout.String() + stderr.String()
}

// scenarioOAuth returns the settings for the credentials that a scenario gives.
func scenarioOAuth(t *testing.T, home, scenario string, given core.Object) map[string]string {
	settings := map[string]string{
		"clientMetadataUrl": "https://conformance-test.local/client-metadata.json",
		"clientId":          given.String("client_id"),
		"clientSecret":      given.String("client_secret"),
		"idpClientId":       given.String("idp_client_id"),
		"idpTokenUrl":       given.String("idp_token_endpoint"),
	}
	if strings.HasPrefix(scenario, "auth/client-credentials") {
		settings["grantType"] = "client_credentials"
	}
	if key := given.String("private_key_pem"); key != "" {
		mcpWrite(t, home, "key.pem", key)
		settings["privateKeyFile"] = "key.pem"
	}
	if assertion := given.String("idp_id_token") + given.String("valid_jwt"); assertion != "" {
		mcpWrite(t, home, "assertion", assertion+"\n")
		settings["grantType"], settings["assertionFile"] = "jwt_bearer", "assertion"
	}
	return settings
}

func scenarioCalls(t *testing.T, scenario, address string, given core.Object) (calls []core.MCPArgs) {
	if data := given.Get("toolCalls"); data != "" {
		_ = json.Unmarshal([]byte(data), &calls)
		return calls
	}
	switch {
	case scenario == "tools_call":
		return []core.MCPArgs{{Name: "add_numbers", Arguments: `{"a":2,"b":3}`}}
	case strings.HasPrefix(scenario, "auth/"), scenario == "initialize", scenario == "request-metadata":
		return []core.MCPArgs{{Name: "test-tool"}}
	}
	// The rest want a call of each tool that a model would be offered.
	box := sandbox.New(sandbox.Config{})
	defer box.Close()
	host := sdktest.New(t, mcp.Plugin(box, mcp.Config{Servers: []mcp.Server{{Name: "it", URL: address}}}))
	defer host.Close()
	tools, _ := host.Tools(core.KindCallToolMCP)
	for _, tool := range tools {
		if tool.Name == "json_schema_2020_12_tool" {
			return []core.MCPArgs{{Name: "json_schema_echo", Arguments: core.Object("").With("schema", tool.Schema)}}
		}
		calls = append(calls, core.MCPArgs{Name: tool.Name})
	}
	return calls
}
