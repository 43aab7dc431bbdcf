package config_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/config"
)

func TestTheNATSTokenComesFromAFile(t *testing.T) {
	const token = "0123456789abcdef"
	dir := t.TempDir()
	path := filepath.Join(dir, "token")
	load := func(more ...string) (config.Settings, error) {
		environ := []string{"OHFW_HOME=" + dir, "OHFW_CORE_FILE_STORE=nats", "OHFW_NATS_URL=nats://127.0.0.1:4222", "OHFW_NATS_TOKEN_FILE=" + path}
		s, _, err := config.Load(config.Options{Environ: append(environ, more...)})
		return s, err
	}
	refused := func(want string, more ...string) {
		t.Helper()
		if _, err := load(more...); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), token) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	refused("nats.token_file names " + path + ": ")
	for _, text := range []string{"\n", "token: " + token} {
		write(text)
		refused("must hold the token and nothing else")
	}
	write(token + "\r\n")
	refused("set only one", "OHFW_NATS_TOKEN=another")
	s, err := load()
	if err != nil || s.NATS.Token != token || !slices.Contains(s.Credentials(), token) || !slices.Contains(s.PrivateFiles(), path) {
		t.Errorf("got %+v, %v", s.NATS, err)
	}
}
