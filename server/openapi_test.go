package server

import (
	"cmp"
	"encoding/json"
	"net/http"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ohfw/ohfw/core"
)

var document = sync.OnceValue(func() core.Object {
	data, _ := files.ReadFile("openapi.json")
	return core.Object(data)
})

var placeholder = regexp.MustCompile(`\{\w+\}`)

// operation returns what the document says of a request such as "GET api/kinds".
func operation(line string) core.Object {
	method, address, _ := strings.Cut(line, " ")
	address, _, _ = strings.Cut(address, "?")
	for pattern, item := range document().Object("paths").All() {
		if ok, _ := path.Match(placeholder.ReplaceAllString(pattern, "*"), "/"+address); ok {
			return core.Object(item).Object(strings.ToLower(method))
		}
	}
	return ""
}

var resolved sync.Map

func checkResponse(t testing.TB, line string, resp *http.Response, body []byte) {
	t.Helper()
	components := document().Object("components")
	described := operation(line).Object("responses").Object(strconv.Itoa(resp.StatusCode))
	if resp.StatusCode >= 400 {
		described = components.Object("responses").Object("Error")
	}
	text := described.Object("content").Object(resp.Header.Get("Content-Type")).Object("schema")
	if text == "" {
		t.Fatalf("%s: openapi.json has no response %d of the type %s", line, resp.StatusCode, resp.Header.Get("Content-Type"))
	}
	validator, ok := resolved.Load(text)
	if !ok {
		var schema jsonschema.Schema
		whole := strings.ReplaceAll(string(text.With("$defs", components.Object("schemas"))), "#/components/schemas/", "#/$defs/")
		must(t, json.Unmarshal([]byte(whole), &schema))
		var err error
		validator, err = schema.Resolve(nil)
		must(t, err)
		resolved.Store(text, validator)
	}
	var value any
	must(t, json.Unmarshal(body, &value))
	if err := validator.(*jsonschema.Resolved).Validate(value); err != nil {
		t.Fatalf("%s: the response does not fit openapi.json: %v\n%.500s", line, err, body)
	}
}

func TestDocumentsEqualRoutes(t *testing.T) {
	f := start(t)
	if served := f.call(200, "GET openapi.json", "", "Authorization", ""); served != document() {
		t.Error("another document is served")
	}
	manual, err := os.ReadFile("../docs/http.md")
	must(t, err)
	var routes, described []string
	for _, rt := range f.routes() {
		words := []string{rt.method, rt.path, strconv.FormatBool(strings.HasPrefix(rt.path, "/api/"))}
		routes = append(routes, strings.Join(append(words, rt.query...), " "))
		if short := strings.Replace(rt.path, "/api/sessions/{session}/", "…/", 1); !strings.Contains(string(manual), "`"+rt.method+" "+short+"`") {
			t.Errorf("docs/http.md lacks %s %s", rt.method, short)
		}
	}
	for pattern, item := range document().Object("paths").All() {
		for method, text := range core.Object(item).All() {
			var op struct {
				Parameters []struct {
					Ref string `json:"$ref"`
				}
				Security *[]any
			}
			must(t, json.Unmarshal([]byte(text), &op))
			words := []string{strings.ToUpper(method), pattern, strconv.FormatBool(op.Security == nil)}
			for _, ref := range op.Parameters {
				if p := document().Object("components").Object("parameters").Object(path.Base(ref.Ref)); p.String("in") == "query" {
					words = append(words, p.String("name"))
				}
			}
			described = append(described, strings.Join(words, " "))
		}
	}
	slices.Sort(routes)
	if slices.Sort(described); !slices.Equal(routes, described) {
		t.Errorf("the routes are\n%s\nand openapi.json has\n%s", strings.Join(routes, "\n"), strings.Join(described, "\n"))
	}
}

func TestBodiesEqualDocument(t *testing.T) {
	f := start(t)
	for _, rt := range f.routes() {
		if rt.method != http.MethodPost {
			continue
		}
		line := "POST " + placeholder.ReplaceAllString(rt.path[1:], "0")
		var names []string
		for name := range operation(line).Object("requestBody").Object("content").Object("application/json").Object("schema").Object("properties").All() {
			names = append(names, name)
		}
		got := f.call(400, line, `{"unknown":1}`).Object("error").String("message")
		if want := "takes " + cmp.Or(strings.Join(names, ", "), "no fields"); !strings.HasSuffix(got, want) {
			t.Errorf("%s: %q, but in openapi.json it %s", line, got, want)
		}
	}
}
