package config

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func page(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestDocsListEveryKeyAndDefault(t *testing.T) {
	heading := regexp.MustCompile("^#+ (?:`\\[(\\w+)\\]`|(.*))")
	row := regexp.MustCompile("^\\| `(\\w+)` \\|(?: `(.*?)`|.*?) \\|")
	listed := map[string][]string{}
	var section, defaults string
	for line := range strings.Lines(page(t)) {
		if m := heading.FindStringSubmatch(line); m != nil {
			section = m[1] + m[2]
			listed[section] = nil
		} else if m := row.FindStringSubmatch(line); m != nil {
			listed[section] = append(listed[section], m[1])
			if m[2] != "" && !strings.HasPrefix(m[2], "OHFW_HOME") && slices.Contains(sections(), section) {
				defaults += section + "." + m[1] + " = " + m[2] + "\n"
			}
		}
	}

	tables := fields(reflect.TypeFor[document]())
	tables["An MCP server"] = reflect.TypeFor[serverEntry]()
	tables["Signing in"] = reflect.TypeFor[MCPOAuth]()
	for section, table := range tables {
		got, ok := listed[section]
		var want []string
		if table.Kind() == reflect.Struct {
			want = names(table)
		}
		if slices.Sort(got); !ok || !slices.Equal(got, want) {
			t.Errorf("%s: the page lists %v, want %v", section, got, want)
		}
	}

	h := newHome(t)
	plain, documented := h.clean(""), h.clean(defaults)
	plain.LLM.Getenv, documented.LLM.Getenv = nil, nil
	if strings.Count(defaults, "\n") < 30 {
		t.Errorf("found too few defaults:\n%s", defaults)
	}
	equal(t, "the documented defaults", documented, plain)
}

func TestDocsExamplesLoad(t *testing.T) {
	examples := regexp.MustCompile("(?s)```(toml|json)\n(.*?)```").FindAllStringSubmatch(page(t), -1)
	if len(examples) == 0 {
		t.Fatal("no examples")
	}
	for _, m := range examples {
		h := newHome(t)
		if m[1] == "toml" {
			h.clean(m[2])
			continue
		}
		h.write("mcp.json", m[2])
		equal(t, "servers", len(h.clean("", "DOCS_TOKEN=x").MCP.Servers), 1)
	}
}
