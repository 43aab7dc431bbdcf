package config_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/config"
)

func TestPrivateFilesAndProviderKeys(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	text := "[llm]\nmodel = 'groq/m'\nauth_file = 'a.json'\n[llm.unused]\nauth_file = 'b.json'\n[nats]\nnkey_file = 'd.nk'\n"
	if err := os.WriteFile(in("c.toml"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	s, _, err := config.Load(config.Options{File: in("c.toml"), Environ: []string{"OHFW_HOME=" + in("home"), "GROQ_API_KEY=key-0123456789abcdef"}})
	if err != nil {
		t.Fatal(err)
	}
	if got := s.PrivateFiles(); !slices.Equal(got, []string{in("a.json"), in("b.json"), in("c.toml"), in("d.nk")}) {
		t.Errorf("the private files are %q", got)
	}
	if got := s.Credentials(); !slices.Equal(got, []string{"key-0123456789abcdef"}) {
		t.Errorf("the credentials are %q", got)
	}
}

func TestCredentialsThatAreNotInUseAreStillKnown(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"config.toml": `core.search_api_key = "canary-1-unused"
			llm.aws_secret_access_key = "canary-2-unused"
			secrets.T = "canary-3-overridden"
			plugins.x = { name = "not-a-credential", secret = ["config/production.env"], auth = { token = "canary-4-nested" }, hosts = [{ password = "canary-5-listed" }] }`,
		"mcp.json": `{"mcpServers": {"off": {"command": "x", "disabled": true, "env": {"A_TOKEN": "canary-6-disabled", "B_TOKEN": "${A_LONG_UNSET_NAME}"}}}}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, _, err := config.Load(config.Options{Environ: []string{"OHFW_HOME=" + dir, "OHFW_SECRETS_T=canary-7-variable"}})
	want := strings.Fields("canary-1-unused canary-2-unused canary-3-overridden canary-4-nested canary-5-listed canary-6-disabled canary-7-variable")
	if got := s.Credentials(); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}
