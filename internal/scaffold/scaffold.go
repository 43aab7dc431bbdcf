// Package scaffold writes the folder of a new plugin.
package scaffold

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"

	"github.com/ohfw/ohfw/internal/wire"
)

//go:embed template
var templates embed.FS

// sdkDir holds the copy of the SDK. Its dash keeps it apart from any package.
const sdkDir = "ohfw-sdk"

var (
	// A name serves as a plugin's, a kind's and a model's tool's.
	validName = regexp.MustCompile(`^[A-Za-z]([A-Za-z0-9_-]{0,62}[A-Za-z0-9])?$`)
	// These mean something else to Go, to Windows, to main.go or to the watcher.
	unusablePackage = regexp.MustCompile(`^(main|init|internal|vendor|testdata|documentation|sdk|plugin|target|con|prn|aux|nul|com\d|lpt\d)$`)

	goLine      = regexp.MustCompile(`(?m)^go (\S+)`)
	requirement = regexp.MustCompile(`(?m)^\s*(github\.com/google/jsonschema-go v\S+)`)
	// go-cmp is in the tests of jsonschema-go, so go mod tidy wants its sums too.
	checksum = regexp.MustCompile(`(?m)^github\.com/google/(go-cmp|jsonschema-go) [^\r\n]+`)
)

// CheckName says why a new plugin cannot have this name.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf(`a plugin's name has up to 64 letters, digits, dashes and underscores, starts with a letter and ends with a letter or digit, like "my-tool"; %q does not`, name)
	}
	return nil
}

// Write makes the absolute path dir a plugin of the folder's name. source holds the
// SDK's packages, with its module's go.mod and go.sum. A failure leaves dir as it was.
func Write(dir, runtime string, source fs.FS) (err error) {
	files, err := render(dir, runtime, source)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	missing := errors.Is(err, fs.ErrNotExist)
	if len(entries) > 0 || err != nil && !missing {
		return fmt.Errorf("%w: %s is not an empty folder; choose another name, or move it away", fs.ErrExist, dir)
	}
	defer func() {
		if err == nil {
			return
		}
		for name := range files {
			top, _, _ := strings.Cut(name, "/")
			_ = os.RemoveAll(filepath.Join(dir, top))
		}
		if missing {
			_ = os.Remove(dir)
		}
	}()
	for name, data := range files {
		path := filepath.Join(dir, name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, data, 0o666)); err != nil {
			return err
		}
	}
	return nil
}

// render returns the folder's files, by their paths in it.
func render(dir, runtime string, source fs.FS) (map[string][]byte, error) {
	files := map[string][]byte{}
	err := fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasSuffix(path, "_test.go") {
			files[sdkDir+"/"+path], err = fs.ReadFile(source, path)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	version, required := goLine.FindSubmatch(files[sdkDir+"/go.mod"]), requirement.FindSubmatch(files[sdkDir+"/go.mod"])
	if version == nil || required == nil {
		return nil, errors.New("the SDK's go.mod names no version of Go or of jsonschema-go")
	}
	sums := append(bytes.Join(checksum.FindAll(files[sdkDir+"/go.sum"], -1), []byte("\n")), '\n')
	files["go.sum"], files[sdkDir+"/go.sum"] = sums, sums

	name, entry := filepath.Base(dir), "plugin"
	if runtime == "wasm" {
		entry += ".wasm"
	}
	pkg := strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(name))
	if token.IsKeyword(pkg) || unusablePackage.MatchString(pkg) {
		pkg += "tool"
	}
	values := map[string]any{
		"Name": name, "Package": pkg, "Module": "example.com/" + name + "-plugin", "Runtime": runtime, "Entry": entry,
		"API": wire.API, "Go": string(version[1]), "Requirement": string(required[1]), "SDK": sdkDir,
	}
	sources := map[string]string{
		"plugin.toml": "manifest", "main.go": "main", "cases.jsonl": "cases", "go.mod": "mod", ".gitignore": "ignore", "README.md": "readme",
		pkg + "/" + pkg + ".go": "package", pkg + "/" + pkg + "_test.go": "test", sdkDir + "/go.mod": "sdkmod",
	}
	if beneathWorkspace(dir) {
		sources["go.work"] = "work"
	}
	parsed, err := template.ParseFS(templates, "template/*")
	if err != nil {
		return nil, err
	}
	for path, from := range sources {
		var text bytes.Buffer
		if err := parsed.ExecuteTemplate(&text, from+".tmpl", values); err != nil {
			return nil, err
		}
		files[path] = text.Bytes()
	}
	return files, nil
}

// beneathWorkspace reports whether a go.work above dir would make Go refuse its module.
func beneathWorkspace(dir string) bool {
	parent := filepath.Dir(dir)
	if parent == dir {
		return false
	}
	_, err := os.Stat(filepath.Join(parent, "go.work"))
	return err == nil || beneathWorkspace(parent)
}
