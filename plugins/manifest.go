package plugins

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/bytesize"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/internal/guest"
	"github.com/ohfw/ohfw/plugins/process"
	"github.com/ohfw/ohfw/plugins/wasm"
)

const manifestFile = "plugin.toml"

// ManifestError is a fault in a plugin's folder, such as a malformed manifest or
// a missing entry. It has a Path, a Line and a Cause.
type ManifestError = textfile.Error

// Runtime says how a plugin runs.
type Runtime string

// The runtimes.
const (
	Native  Runtime = "native"
	Process Runtime = "process"
	WASM    Runtime = "wasm"
)

// entry describes the file that a plugin of this runtime runs.
func (r Runtime) entry(path string) guest.Entry {
	if r == WASM {
		return guest.Entry{What: "module", Path: path, Limit: wasm.MaxModuleSize}
	}
	return guest.Entry{What: "program", Path: path, Limit: process.MaxProgramSize}
}

// Manifest is a checked plugin.toml, with its defaults filled in.
type Manifest struct {
	Name        string  `json:"name"`
	Version     string  `json:"version,omitempty"`
	Description string  `json:"description,omitempty"`
	Runtime     Runtime `json:"runtime"`
	// Entry is the module or program, within the plugin's folder; by default
	// plugin.wasm or plugin. For a native plugin it is the name of the linked
	// plugin, by default Name.
	Entry       string      `json:"entry,omitempty"`
	Replaces    []string    `json:"replaces,omitempty"` // built-in kinds that it takes over
	Limits      Limits      `json:"limits"`
	Permissions Permissions `json:"permissions"`
}

// Limits bound a plugin. They are zero only where nothing is enforced.
type Limits struct {
	Timeout time.Duration `json:"timeout_ns"` // for each call; 30 s by default
	Memory  int64         `json:"memory"`     // bytes for each instance or process; 128 MiB by default
	KV      int64         `json:"kv"`         // bytes in each key-value store; 1 MiB by default
}

// Permissions are what a plugin may do. The zero value allows nothing.
type Permissions struct {
	Read  []string `toml:"read" json:"read,omitempty"`   // files and folders in the workspace; "." is all of it
	Write []string `toml:"write" json:"write,omitempty"` // the same, and these may be read too
	// HTTP lists hosts: "example.com", "*.example.com", "*", an address or a
	// range such as "10.0.0.0/8". All but a range may end in a port. A name
	// reaches a private or loopback address only if that is listed too.
	HTTP     []string `toml:"http" json:"http,omitempty"`
	Env      []string `toml:"env" json:"env,omitempty"`             // variables; one that holds a secret must be in Secrets too
	Publish  []string `toml:"publish" json:"publish,omitempty"`     // kinds of event
	Secrets  []string `toml:"secrets" json:"secrets,omitempty"`     // names in [secrets]
	Events   bool     `toml:"events" json:"events,omitempty"`       // reading the session's log
	SharedKV bool     `toml:"shared_kv" json:"shared_kv,omitempty"` // a store that all sessions share
}

const maxManifestSize = 1 << 20

// ReadManifest reads the manifest of the plugin in dir. The entry need not be
// built yet. The error is a [*ManifestError].
func ReadManifest(dir string) (Manifest, error) {
	f, err := readFolder(dir)
	return f.Manifest, err
}

// folder is a manifest and where it came from.
type folder struct {
	Manifest
	dir  string
	text []byte
}

func readFolder(dir string) (folder, error) {
	f := folder{dir: dir}
	info, err := os.Stat(filepath.Join(dir, manifestFile))
	if err == nil && (!info.Mode().IsRegular() || info.Size() > maxManifestSize) {
		err = errors.New("a manifest must be a regular file of at most 1 MiB")
	}
	if err == nil {
		f.text, err = textfile.Read(filepath.Join(dir, manifestFile))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return f, f.fault(nil, "there is no such file; a plugin is a folder that holds one, and `ohfw plugin new NAME` makes such a folder")
	} else if errors.Is(err, syscall.ENOTDIR) {
		return f, f.fault(nil, "%s is not a folder; to use an archive, run `ohfw plugin install` on it", dir)
	} else if err != nil {
		return f, f.fault(nil, "%v", err)
	}
	return f, f.parse()
}

// fault returns an error at the line of key.
func (f *folder) fault(key []string, format string, args ...any) error {
	return &ManifestError{Path: filepath.Join(f.dir, manifestFile), Line: textfile.TOMLLine(f.text, key...), Cause: plain.Text(fmt.Sprintf(format, args...))}
}

func at(key ...string) []string { return key }

var (
	validName    = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_.-]{0,62}[A-Za-z0-9])?$`)
	validKind    = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.:-]{0,63}$`)
	validVersion = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}$`)
	validEnv     = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

const nameRule = "1 to 64 letters, digits, dots, dashes and underscores, with a letter or digit at each end"

type rawLimits struct {
	Timeout any `toml:"timeout"`
	Memory  any `toml:"memory"`
	KV      any `toml:"kv"`
}

func (f *folder) parse() error {
	var raw struct {
		Name        string      `toml:"name"`
		Version     string      `toml:"version"`
		Description string      `toml:"description"`
		API         *int        `toml:"api"`
		Runtime     string      `toml:"runtime"`
		Entry       string      `toml:"entry"`
		Replaces    []string    `toml:"replaces"`
		Limits      rawLimits   `toml:"limits"`
		Permissions Permissions `toml:"permissions"`
	}
	err := textfile.DecodeTOML(filepath.Join(f.dir, manifestFile), f.text, &raw, true)
	// Another version may have other keys, so its fault comes first.
	if raw.API != nil && *raw.API != wire.API {
		return f.fault(at("api"), "plugin %q is written for api %d, and this ohfw has api %d; use a version of the plugin or of ohfw that matches", raw.Name, *raw.API, wire.API)
	} else if err != nil {
		return err
	}
	f.Manifest = Manifest{
		Name: raw.Name, Version: raw.Version, Description: plain.Line(raw.Description, 500), Entry: raw.Entry,
		Runtime: Runtime(strings.ToLower(raw.Runtime)), Replaces: raw.Replaces, Permissions: raw.Permissions,
	}
	switch {
	case !validName.MatchString(f.Name):
		return f.fault(at("name"), "name must be %s, not %q", nameRule, f.Name)
	case !validVersion.MatchString(f.Version):
		return f.fault(at("version"), `plugin %q: version must be like "0.1.0", not %q`, f.Name, f.Version)
	case raw.API == nil:
		return f.fault(nil, "plugin %q: api is missing; add api = %d", f.Name, wire.API)
	}
	return cmp.Or(f.parseEntry(), f.parseLimits(raw.Limits), f.parseLists())
}

func (f *folder) parseEntry() error {
	switch f.Runtime {
	case Native:
		f.Entry = cmp.Or(f.Entry, f.Name)
		return nil
	case WASM:
		f.Entry = cmp.Or(f.Entry, "plugin.wasm")
	case Process:
		f.Entry = cmp.Or(f.Entry, "plugin")
	default:
		return f.fault(at("runtime"), `plugin %q: runtime must be "wasm", "process" or "native", not %q`, f.Name, f.Runtime)
	}
	entry := path.Clean(f.Entry)
	if !isLocal(entry) || entry == "." || strings.EqualFold(entry, manifestFile) || strings.EqualFold(entry, recordFile) {
		return f.fault(at("entry"), `plugin %q: the entry %q must be a file of its own within the plugin's folder, such as "plugin.wasm"`, f.Name, f.Entry)
	}
	f.Entry = entry
	return nil
}

// isLocal reports whether a path stays in its folder on every system, and prints as itself.
func isLocal(name string) bool {
	return filepath.IsLocal(name) && !strings.Contains(name, `\`) && plain.Line(name, len(name)) == name
}

func (f *folder) parseLimits(raw rawLimits) error {
	f.Limits = Limits{Timeout: 30 * time.Second, Memory: 128 << 20, KV: 1 << 20}
	if raw.Timeout != nil {
		text, _ := raw.Timeout.(string)
		if f.Limits.Timeout, _ = time.ParseDuration(text); f.Limits.Timeout < time.Millisecond || f.Limits.Timeout > 24*time.Hour {
			return f.fault(at("limits", "timeout"), `timeout must be a time from "1ms" to "24h", such as "30s", not %#v`, raw.Timeout)
		}
	}
	if raw.KV != nil {
		if f.Limits.KV = parseSize(raw.KV); f.Limits.KV < 1 || f.Limits.KV > 1<<30 {
			return f.fault(at("limits", "kv"), `kv must be a size up to "1GiB", such as "1MiB", not %#v`, raw.KV)
		}
	}
	most := int64(1 << 40)
	if f.Runtime == WASM {
		most = 4 << 30
	}
	switch {
	case f.Runtime == Native && raw.Memory != nil:
		return f.fault(at("limits", "memory"), "a native plugin shares the host's memory, so no limit can be enforced; remove the key")
	case f.Runtime == Native:
		f.Limits.Memory = 0
	case raw.Memory != nil:
		if f.Limits.Memory = parseSize(raw.Memory); f.Limits.Memory < 1<<20 || f.Limits.Memory > most {
			return f.fault(at("limits", "memory"), `memory must be a size from "1MiB" to %q, such as "128MiB", not %#v`, sizeText(most), raw.Memory)
		}
	}
	return nil
}

func parseSize(v any) int64 {
	text, _ := v.(string)
	return bytesize.Parse(text)
}

func sizeText(size int64) string {
	for i, unit := range []string{"GiB", "MiB", "KiB"} {
		if step := int64(1) << (30 - 10*i); size >= step && size%step == 0 {
			return strconv.FormatInt(size/step, 10) + unit
		}
	}
	return strconv.FormatInt(size, 10) + "B"
}

func (f *folder) parseLists() error {
	p := &f.Permissions
	if f.Runtime == Native && len(p.Env) > 0 {
		return f.fault(at("permissions", "env"), "a native plugin shares the host's environment, so env cannot be enforced; remove the key")
	}
	for _, list := range []struct {
		key   []string
		items []string
		clean func(string) (string, error)
	}{
		{at("replaces"), f.Replaces, cleanKind},
		{at("permissions", "read"), p.Read, cleanPath},
		{at("permissions", "write"), p.Write, cleanPath},
		{at("permissions", "http"), p.HTTP, cleanHost},
		{at("permissions", "env"), p.Env, cleanEnv},
		{at("permissions", "publish"), p.Publish, cleanKind},
		{at("permissions", "secrets"), p.Secrets, cleanName},
	} {
		for i, item := range list.items {
			var err error
			if list.items[i], err = list.clean(item); err != nil {
				return f.fault(append(slices.Clip(list.key), strconv.Itoa(i)), "%s: %q %v", strings.Join(list.key, "."), item, err)
			}
		}
	}
	return nil
}

func cleanName(name string) (string, error) {
	if !validName.MatchString(name) && !validEnv.MatchString(name) {
		return "", errors.New("is not a name of " + nameRule)
	}
	return name, nil
}

func cleanKind(kind string) (string, error) {
	switch {
	case core.IsReserved(kind):
		return "", errors.New("steers the session, so no plugin may have it; choose another kind")
	case !validKind.MatchString(kind):
		return "", errors.New("is not a kind; list each by its whole name")
	}
	return kind, nil
}

func cleanEnv(name string) (string, error) {
	if !validEnv.MatchString(name) {
		return "", errors.New("is not the name of a variable; list each by its whole name, without a value")
	}
	return name, nil
}

func cleanPath(name string) (string, error) {
	switch {
	case strings.ContainsAny(name, "*?"):
		return "", errors.New(`is a pattern; name a file or a folder, or "." for the whole workspace`)
	case !isLocal(name) || strings.HasPrefix(name, "~"):
		return "", errors.New(`is not within the workspace; write a relative path such as "docs", or "." for all of it`)
	}
	return path.Clean(name), nil
}

// entryPath returns the built entry, which no link may lead out of the folder.
func (f *folder) entryPath() (string, error) {
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return "", f.fault(nil, "%v", err)
	}
	defer root.Close()
	limit := f.Runtime.entry("").Limit
	switch info, err := root.Stat(f.Entry); {
	case errors.Is(err, fs.ErrNotExist):
		return "", f.fault(at("entry"), "plugin %q: %s is not built; run `ohfw plugin build %s`, or add --build to `ohfw run`", f.Name, f.Entry, f.dir)
	case err != nil:
		return "", f.fault(at("entry"), "plugin %q: %v; put the entry within the plugin's folder", f.Name, err)
	case !info.Mode().IsRegular():
		return "", f.fault(at("entry"), "plugin %q: the entry %s is not a regular file; name the built module or program", f.Name, f.Entry)
	case info.Size() > limit:
		return "", f.fault(at("entry"), "plugin %q: %s is %d bytes, over the limit of %s; build it smaller", f.Name, f.Entry, info.Size(), sizeText(limit))
	}
	return filepath.Abs(filepath.Join(f.dir, f.Entry))
}
