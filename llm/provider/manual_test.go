package provider_test

import (
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/knadh/koanf/parsers/toml/v2"
	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"

	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/remote"
	"github.com/ohfw/ohfw/llm/llmtest"
)

// examples returns the manual's code blocks in one language.
func examples(t *testing.T, language string) (blocks []string) {
	for _, m := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(manual(t), -1) {
		blocks = append(blocks, m[1])
	}
	if blocks == nil {
		t.Fatalf("the manual has no %s example", language)
	}
	return blocks
}

func manual(t *testing.T) string { return read(t, filepath.Join(testenv.Root(), "docs", "models.md")) }

func TestManualExamples(t *testing.T) {
	for _, example := range examples(t, "toml") {
		table, err := toml.Parser().Unmarshal([]byte(example))
		if err != nil {
			t.Fatal(err)
		}
		var cfg llm.Config
		k := koanf.New(".")
		if k.Load(confmap.Provider(table, ""), nil) != nil || k.Unmarshal("llm", &cfg) != nil {
			t.Fatalf("cannot load %s", example)
		}
		cfg.Getenv, cfg.Transport = everyKey, divert(serve(t, llmtest.Say("ok")), new(""))
		generate(t, open(t, cfg), hello())
	}
	for _, example := range examples(t, "go") {
		wantText(t, strings.ReplaceAll(read(t, "example_test.go"), "\n\t", "\n"), example)
	}
}

func TestManualListsEverySettingAndProvider(t *testing.T) {
	text := manual(t)
	for field := range reflect.TypeFor[llm.Config]().Fields() {
		if key := field.Tag.Get("koanf"); key != "-" {
			wantText(t, text, fmt.Sprintf("`%s`", key))
		}
	}
	for _, s := range remote.Services() {
		wantText(t, text, s.Name+"/", s.BaseURL)
		wantText(t, text, s.KeyVariables...)
	}
}
