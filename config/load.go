package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"

	"github.com/ohfw/ohfw/internal/pin"
	"github.com/ohfw/ohfw/internal/textfile"
)

const maxFileSize = 4 << 20

// Options says where [Load] looks.
type Options struct {
	// File is a settings file that must exist. The default is config.toml in
	// OHFW_HOME, which need not.
	File string
	// Environ holds "NAME=value" entries. Nil means the process's environment.
	Environ []string
	// Overrides are flags, by key: {"llm.model": "ollama/qwen3", "sandbox.enabled": false}.
	// They win over all else. An empty string overrides nothing.
	Overrides map[string]any
}

// Load lays the settings file, the environment and the overrides over the
// defaults. Unlike [Default], it has a Home and keeps events there. It writes
// nothing, and never looks for settings in the working directory.
//
// Each warning is one line for the user. The error is an [*Error].
func Load(opts Options) (s Settings, warnings []string, err error) {
	l := &loader{env: map[string]string{}, origins: map[string]origin{}}
	if opts.Environ == nil {
		opts.Environ = os.Environ()
	}
	for _, entry := range opts.Environ {
		if name, value, _ := strings.Cut(entry, "="); value != "" {
			l.env[name] = value
		}
	}
	s, fault := l.load(opts)
	if fault != nil {
		return Settings{}, l.report(), l.locate(fault)
	}
	return s, l.report(), nil
}

// document is what a settings file may hold.
type document struct {
	Settings `koanf:",squash"`
	MCP      mcpTable `koanf:"mcp"`
}

// table is a TOML table or a JSON object.
type table = map[string]any

// source is somewhere that settings are written.
type source struct {
	name string
	// dir is where relative paths start. Empty means the working directory.
	dir string
	// line finds a key in a file. It is nil for variables and flags, whose values are plain text.
	line func(key) int
}

// origin is where a setting was written, and how its key was spelled there.
type origin struct {
	*source
	written key
}

func (o origin) place(e *Error) *Error {
	e.Source = o.name
	if o.line != nil {
		e.Line = o.line(o.written)
	}
	return e
}

// loader is the state of one Load.
type loader struct {
	env       map[string]string
	origins   map[string]origin // by key; the last source to set it wins
	models    map[string]table  // the [llm.NAME] tables
	seen      []string          // credentials
	authFiles []string
	warnings  []string
	unshown   int      // warnings past maxWarnings
	unused    []string // OpenHands keys that mean nothing here
	refused   []*Error // unknown keys that may have been meant to protect something
}

func (l *loader) load(opts Options) (Settings, *Error) {
	home, err := l.absolute("", cmp.Or(l.env["OHFW_HOME"], "~/.ohfw"))
	if err != nil {
		return Settings{}, &Error{Source: "OHFW_HOME", Cause: err.Error()}
	}
	doc := document{Settings: Default()}
	doc.Home = home
	doc.Core.FileStore, doc.Core.FileStorePath = StoreLocal, filepath.Join(home, "events")
	doc.MCP.ConfigFile = existing(home, "mcp.json")
	if doc.File = existing(home, "config.toml"); opts.File != "" {
		if doc.File, err = l.absolute("", opts.File); err != nil {
			return Settings{}, &Error{Source: opts.File, Cause: err.Error()}
		}
	}

	if fault := checkPin(home, doc.File); fault != nil {
		return Settings{}, fault
	}
	file, fault := l.readFile(doc.File)
	if fault != nil {
		return Settings{}, fault
	}
	above, fault := l.readText(opts.Overrides)
	if fault != nil {
		return Settings{}, fault
	}
	doc.Sandbox.Network = nil // The decoder would turn true or false into the default's type.
	decode(merge(file, above), &doc)
	doc.Sandbox.Network = cmp.Or(doc.Sandbox.Network, Default().Sandbox.Network)

	s := doc.Settings
	if fault := l.pickModels(&s, file, above); fault != nil {
		return Settings{}, fault
	}
	if s.MCP, fault = l.readMCP(doc.MCP); fault != nil {
		return Settings{}, fault
	}
	if fault := cmp.Or(checkPin(home, s.MCP.ConfigFile), l.refusal(), s.readTokenFile()); fault != nil {
		return Settings{}, fault
	}
	l.adaptCondenser(&s.Condenser)
	s.seen, s.authFiles = append(l.seen, l.providerKeys(&s)...), l.authFiles
	return s, s.validate()
}

// checkPin refuses a file that commands may have changed.
func checkPin(home, path string) *Error {
	if err := pin.Check(home, path); err != nil {
		return &Error{Source: path, Cause: err.Error()}
	}
	return nil
}

// existing returns the path of a file in dir, or "" when there is surely none.
// A link to nowhere counts as a file, so that losing its settings is an error.
func existing(dir, name string) string {
	path := filepath.Join(dir, name)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return path
}

func (l *loader) readFile(path string) (table, *Error) {
	if path == "" {
		return table{}, nil
	}
	data, fault := readLimited(path)
	if fault != nil {
		return nil, fault
	}
	raw := table{}
	if bad, ok := errors.AsType[*textfile.Error](textfile.DecodeTOML(path, data, &raw, false)); ok {
		return nil, &Error{Source: path, Line: bad.Line, Cause: "not valid TOML: " + bad.Cause}
	}
	for name, section := range raw { // Credentials that mean nothing here, or are overridden, are still the user's.
		if secrets, ok := section.(table); ok && canonical(name) == "secrets" {
			for _, value := range secrets {
				l.seen = append(l.seen, credentialsUnder("secret", value)...)
			}
		}
		l.seen = append(l.seen, credentialsUnder(name, section)...)
	}
	src := &source{name: path, dir: filepath.Dir(path), line: func(k key) int { return textfile.TOMLLine(data, k...) }}
	return l.table(origin{source: src}, nil, raw, reflect.TypeFor[document]())
}

func readLimited(path string) ([]byte, *Error) {
	f, err := os.Open(path)
	var data []byte
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(textfile.NewReader(f), maxFileSize+1))
	}
	if named, ok := errors.AsType[*fs.PathError](err); ok {
		err = named.Err
	}
	switch {
	case err != nil:
		return nil, &Error{Source: path, Cause: "cannot read settings: " + err.Error()}
	case len(data) > maxFileSize:
		return nil, &Error{Source: path, Cause: fmt.Sprintf("settings are limited to %d MiB", maxFileSize>>20)}
	}
	return data, nil
}

// readText returns the environment's settings under the overrides.
func (l *loader) readText(overrides map[string]any) (table, *Error) {
	settings := l.variables()
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		settings = append(settings, textSetting{"command line", dotted(name), overrides[name]})
	}
	var layers []table
	for _, s := range settings {
		value := s.value
		for _, part := range slices.Backward(s.key) {
			value = table{part: value}
		}
		layer, fault := l.table(origin{source: &source{name: s.source}}, nil, value.(table), reflect.TypeFor[document]())
		if fault != nil {
			return nil, fault
		}
		layers = append(layers, layer)
	}
	return merge(layers...), nil
}

// merge lays each table over those before it.
func merge(layers ...table) table { return stack(layers...).Raw() }

func stack(layers ...table) *koanf.Koanf {
	k := koanf.New(".")
	for _, layer := range layers {
		if err := k.Load(confmap.Provider(layer, ""), nil); err != nil {
			panic(err) // reading a map cannot fail
		}
	}
	return k
}

// decode sets the fields of v that t names. The loader has already given each value its field's type.
func decode(t table, v any) {
	if err := stack(t).Unmarshal("", v); err != nil {
		panic(err)
	}
}

// locate points a fault at the place that set its key, or the nearest table around it.
func (l *loader) locate(e *Error) *Error {
	for k := e.key; e.Source == "" && len(k) > 0; k = k[:len(k)-1] {
		if o, ok := l.origins[k.String()]; ok {
			return o.place(e)
		}
	}
	return e
}

// absolute expands a leading ~ and starts a relative path at dir.
func (l *loader) absolute(dir, path string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~"); ok {
		if rest != "" && !os.IsPathSeparator(rest[0]) {
			return "", errors.New("~ stands only for your own home folder: write the whole path")
		}
		home := cmp.Or(l.env["HOME"], l.env["USERPROFILE"])
		if !filepath.IsAbs(home) {
			return "", errors.New("the home folder is unknown: set HOME, or give an absolute path")
		}
		return filepath.Join(home, rest), nil
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return filepath.Abs(path)
}
