package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
)

func TestAKeyIsMaskedHoweverItsLinesAreShown(t *testing.T) {
	t.Parallel()
	a := newAgentRun(t)
	lines := []string{"MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj", "MzEfYyjiWA4R4/M2bS1GB4t7NXp98C3SC6dVMvDuictGeurT8jNbvJZHtCSuYEvu"}
	key := "-----BEGIN PRIVATE KEY-----\n" + strings.Join(lines, "\n") + "\n-----END PRIVATE KEY-----\n"
	if err := os.WriteFile(filepath.Join(a.home, "config.toml"), []byte("[secrets]\nKEY = '''\n"+key+"'''\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	a.write("key.pem", key)
	show := core.RunArgs{Command: "cat -n key.pem; grep -r MzE --include=*.pem .; diff -u /dev/null key.pem"}
	a.write("show.jsonl", string(core.NewAction(core.SourceAgent, core.KindRun, show).AppendJSON(nil)))
	a.want(0, "run", "--script", "show.jsonl")
	log, _ := os.ReadFile(filepath.Join(a.home, "events", "s", "events.jsonl"))
	export, _ := command(t, a.home, a.dir, "export", "s").Output()
	for _, text := range []string{string(log), string(export)} {
		if strings.Contains(text, lines[0]) || strings.Contains(text, lines[1]) || strings.Count(text, "secret_hidden") != 5 {
			t.Errorf("got %s", text)
		}
	}
}
