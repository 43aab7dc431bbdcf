package catalogue_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/internal/catalogue"
	"github.com/ohfw/ohfw/internal/testenv"
)

func TestEveryModelCanBeLookedUp(t *testing.T) {
	count := 0
	for m := range catalogue.All() {
		provider, name, _ := strings.Cut(m.Name, "/")
		found, _ := catalogue.Lookup(provider, strings.ToUpper(name))
		if !reflect.DeepEqual(found, m) || !slices.Contains([]string{"chat", "responses", "anthropic"}, m.Protocol) {
			t.Errorf("looked up %+v\nand got %+v", m, found)
		}
		count++
	}
	if count < 100 {
		t.Errorf("the catalogue has only %d models", count)
	}
}

func TestNamesAtGateways(t *testing.T) {
	for name, want := range map[string]string{
		"anthropic/claude-haiku-4.5:nitro":                    "anthropic/claude-haiku-4-5",
		"bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0": "anthropic/claude-haiku-4-5-20251001",
		"vertex_ai/claude-haiku-4-5@20251001":                 "anthropic/claude-haiku-4-5",
		"GPT-6-Luna-2099-01-01":                               "openai/gpt-6-luna",
		"gpt-6":                                               "",
		"qwen/qwen3":                                          "",
		`","protocol":"chat`:                                  "",
	} {
		if got, _ := catalogue.Original(name); got.Name != want {
			t.Errorf("%s: got %q, want %q", name, got.Name, want)
		}
	}
}

func TestPriceFollowsTheDayAndThePrompt(t *testing.T) {
	rise := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	m := catalogue.Model{Prices: []catalogue.Price{{Input: 1}, {Above: 100, Input: 2}, {From: rise, Input: 3}, {From: rise, Above: 100, Input: 4}}}
	var got []float64
	for _, at := range []time.Time{rise.Add(-time.Second), rise} {
		for _, prompt := range []int64{100, 101} {
			price, _ := m.PriceAt(at, prompt)
			got = append(got, price.Input)
		}
	}
	if !slices.Equal(got, []float64{1, 2, 3, 4}) {
		t.Errorf("got %v", got)
	}
}

// retiredIn returns the models that a text names although their makers had retired them
// when the catalogue was refreshed. Going by that day, the test cannot start to fail by itself.
func retiredIn(t *testing.T, text string) (names []string) {
	refreshed, err := time.Parse(time.DateOnly, catalogue.About().Date)
	if err != nil {
		t.Fatal(err)
	}
	for _, word := range modelName.FindAllString(text, -1) {
		provider, name, _ := strings.Cut(word, "/")
		m, found := catalogue.Lookup(provider, name)
		if !found {
			m, _ = catalogue.Original(word)
		}
		if m.RetiredBy(refreshed) {
			names = append(names, word)
		}
	}
	return names
}

// modelName matches words with a provider or a hyphen, which is how models are written.
var modelName = regexp.MustCompile(`[a-z_]+[/-][\w./-]*\w`)

func TestNothingNamesARetiredModel(t *testing.T) {
	got := retiredIn(t, `--model anthropic/claude-sonnet-4-5, "openai/gpt-5" or gpt-5-mini. Not gpt-6-luna.`)
	if !slices.Equal(got, []string{"anthropic/claude-sonnet-4-5", "openai/gpt-5", "gpt-5-mini"}) {
		t.Fatalf("found %q", got)
	}
	err := filepath.WalkDir(testenv.Root(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if slices.Contains([]string{".git", "testdata", "target", "refresh"}, entry.Name()) && entry.IsDir() {
			return fs.SkipDir
		}
		isTest := strings.HasSuffix(path, "_test.go") && !strings.HasPrefix(entry.Name(), "example")
		if isTest || !slices.Contains([]string{".md", ".go", ".js", ".html", ".toml", ".tmpl"}, filepath.Ext(path)) {
			return nil
		}
		text, err := os.ReadFile(path)
		if names := retiredIn(t, string(text)); names != nil {
			t.Errorf("%s names %q; choose from 'ohfw models'", path, names)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
