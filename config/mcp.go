package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	mcpServers        = "mcpServers" // the top-level key of the JSON file
	defaultMCPTimeout = 5 * time.Minute
)

// mcpTable is the [mcp] table as it is written.
type mcpTable struct {
	ConfigFile string        `koanf:"config_file"`
	Stdio      []serverEntry `koanf:"stdio_servers"`
	SSE        []serverEntry `koanf:"sse_servers"`
	HTTP       []serverEntry `koanf:"shttp_servers"`
}

// serverEntry is one server, as the table and the JSON file both write it.
type serverEntry struct {
	Name     string            `koanf:"name"`
	Type     string            `koanf:"type"`
	Command  string            `koanf:"command"`
	Args     []string          `koanf:"args"`
	Env      map[string]string `koanf:"env"`
	Cwd      string            `koanf:"cwd"`
	Sandbox  *bool             `koanf:"sandbox"`
	URL      string            `koanf:"url"`
	APIKey   string            `koanf:"api_key"`
	Headers  map[string]string `koanf:"headers"`
	Timeout  time.Duration     `koanf:"timeout"`
	Disabled bool              `koanf:"disabled"`
	Enabled  *bool             `koanf:"enabled"`

	at key
}

// otherHostsOnly reports whether other MCP hosts keep this key in the file that they share with us.
func otherHostsOnly(name string) bool {
	return slices.Contains([]string{"alwaysallow", "autoapprove", "description", "icon", "trust"}, name)
}

func (l *loader) readMCP(t mcpTable) (MCP, *Error) {
	var entries []serverEntry
	add := func(name, transport string, list []serverEntry) {
		for i, e := range list {
			e.at, e.Type = key{"mcp", name}.at(i), cmp.Or(e.Type, transport)
			entries = append(entries, e)
		}
	}
	add("stdio_servers", TransportStdio, t.Stdio)
	add("sse_servers", TransportSSE, t.SSE)
	add("shttp_servers", TransportHTTP, t.HTTP)
	if t.ConfigFile != "" {
		more, fault := l.readMCPFile(t.ConfigFile)
		if fault != nil {
			return MCP{}, fault
		}
		entries = append(entries, more...)
	}
	entries = slices.DeleteFunc(entries, func(e serverEntry) bool { return e.Disabled || e.Enabled != nil && !*e.Enabled })

	taken := map[string]int{}
	for _, e := range entries {
		if taken[e.Name]++; e.Name != "" && taken[e.Name] > 1 {
			return MCP{}, e.at.fault("is a second server named %q: rename one", e.Name)
		}
	}
	m := MCP{ConfigFile: t.ConfigFile}
	for _, e := range entries {
		server, fault := e.server()
		if fault != nil {
			return MCP{}, fault
		}
		if e.Name == "" {
			for base := server.Name; taken[server.Name] > 0; {
				taken[base]++
				server.Name = base + "-" + strconv.Itoa(taken[base])
			}
			taken[server.Name]++
		}
		m.Servers = append(m.Servers, server)
	}
	return m, nil
}

// server checks the entry. One without a name is named after its program or host.
func (e serverEntry) server() (MCPServer, *Error) {
	s := MCPServer{Name: e.Name, Timeout: cmp.Or(e.Timeout, defaultMCPTimeout)}
	if e.Command != "" && e.URL != "" {
		return s, e.at.fault("has both a command and a url: keep one")
	}
	address, err := url.Parse(e.URL)
	switch {
	case e.Type == "stdio", e.Type == "" && e.URL == "":
		if e.Command == "" {
			return s, e.at.fault("needs a command")
		}
		s.Transport, s.Name = TransportStdio, cmp.Or(e.Name, filepath.Base(e.Command))
		s.Command, s.Args, s.Env, s.Dir = e.Command, e.Args, e.Env, e.Cwd
		s.NoSandbox = e.Sandbox != nil && !*e.Sandbox
		return s, nil
	case !slices.Contains([]string{"", "sse", "http", "shttp", "streamable_http", "streamablehttp"}, e.Type):
		return s, e.at.with("type").fault("must be stdio, http or sse")
	case err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https":
		return s, e.at.with("url").fault("must be an address that starts with http:// or https://")
	case e.Type == "sse", e.Type == "" && strings.HasSuffix(strings.TrimRight(address.Path, "/"), "/sse"):
		s.Transport = TransportSSE
	default:
		s.Transport = TransportHTTP
	}
	s.Name, s.URL, s.Headers = cmp.Or(e.Name, address.Hostname()), e.URL, e.Headers
	if e.APIKey != "" {
		s.Headers = map[string]string{"Authorization": "Bearer " + e.APIKey}
		maps.Copy(s.Headers, e.Headers)
	}
	return s, nil
}

// readMCPFile reads the JSON file that MCP hosts have in common. Its other top-level keys are theirs.
func (l *loader) readMCPFile(path string) ([]serverEntry, *Error) {
	data, fault := readLimited(path)
	if fault != nil || len(bytes.TrimSpace(data)) == 0 {
		return nil, fault
	}
	lineAt := func(offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
	var doc table
	if bad, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, &doc)); ok {
		return nil, &Error{Source: path, Line: lineAt(max(int(bad.Offset)-1, 0)), Cause: "not valid JSON: " + bad.Error()}
	}
	servers, ok := doc[mcpServers].(table)
	if !ok {
		return nil, &Error{Source: path, Line: 1, Cause: `an MCP file has the form {"mcpServers": {"NAME": {"command": ...}}}`}
	}
	src := &source{name: path, dir: filepath.Dir(path), line: func(k key) int { return lineAt(findJSON(data, k)) }}

	var entries []serverEntry
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		k := key{mcpServers, name}
		o := origin{src, k}
		var unset []string
		server := l.expand(servers[name], &unset)
		l.seen = append(l.seen, slices.DeleteFunc(credentialsUnder("", server), variableUse.MatchString)...) // even if it is left out
		checked, fault := l.value(o, k, server, reflect.TypeFor[serverEntry](), asWritten)
		if fault != nil {
			return nil, fault
		}
		var e serverEntry
		decode(checked.(table), &e)
		e.Name, e.at = name, k
		if len(unset) > 0 && !e.Disabled {
			l.warn(func() string { return o.fault("is left out until you set %s", slices.Min(unset)).Error() })
			continue
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// findJSON returns the offset of the last of k's parts that it finds as object keys, each after the one before.
func findJSON(data []byte, k key) (offset int) {
	for _, part := range k {
		pattern, err := regexp.Compile(regexp.QuoteMeta(fmt.Sprintf("%q", part)) + `\s*:`)
		if err != nil {
			break
		}
		at := pattern.FindIndex(data[offset:])
		if at == nil {
			break
		}
		offset += at[1] - 1
	}
	return offset
}

// workspaceVariable is left for each session to expand.
const workspaceVariable = "${workspaceFolder}"

var variableUse = regexp.MustCompile(`\$\{(?:env:)?([A-Za-z_]\w*)(:-[^}]*)?\}`)

// expand replaces ${NAME}, ${env:NAME} and ${NAME:-default} in a JSON value, and adds to unset what it lacks.
func (l *loader) expand(value any, unset *[]string) any {
	switch v := value.(type) {
	case string:
		return variableUse.ReplaceAllStringFunc(v, func(use string) string {
			if use == workspaceVariable {
				return use
			}
			m := variableUse.FindStringSubmatch(use)
			text, ok := l.env[m[1]]
			if !ok && m[2] == "" {
				*unset = append(*unset, m[1])
				return use
			}
			l.seen = append(l.seen, credentialsIn(m[1], text)...)
			return cmp.Or(text, strings.TrimPrefix(m[2], ":-"))
		})
	case []any:
		for i := range v {
			v[i] = l.expand(v[i], unset)
		}
	case table:
		for name := range v {
			v[name] = l.expand(v[name], unset)
		}
	}
	return value
}
