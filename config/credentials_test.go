package config_test

import (
	"os"
	"path/filepath"
	"slices"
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
