package config

import (
	"cmp"
	"maps"
	"net/url"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ohfw/ohfw/internal/oauth"
)

const (
	mcpServers        = "mcpServers" // the section of the JSON file's keys, whatever the file calls it
	defaultMCPTimeout = 5 * time.Minute
)

// MCPOAuth is a server's oauth table. Its fields are the keys that
// docs/settings.md lists under "Signing in".
type MCPOAuth = oauth.Settings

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

	OAuth          MCPOAuth `koanf:"oauth"`
	AcceptDefaults bool     `koanf:"accept_defaults"`

	at   key
	file *source // the JSON file, for an entry of that
}

func (e serverEntry) off() bool { return e.Disabled || e.Enabled != nil && !*e.Enabled }

// mcpKey returns our name for a key of a server or its oauth table, which other
// hosts write in camel case or with other words. Other tables' keys are unchanged.
func mcpKey(t reflect.Type, name string) string {
	if t != reflect.TypeFor[serverEntry]() && t != reflect.TypeFor[MCPOAuth]() {
		return name
	}
	joined := strings.ReplaceAll(name, "_", "")
	synonyms := map[string]string{
		"auth": "oauth", "environment": "env", "transporttype": "type", "scope": "scopes", "oauthscopes": "scopes",
		"redirecturl": "redirecturi", "callbackurl": "redirecturi",
	}
	joined = cmp.Or(synonyms[joined], joined)
	for ours := range fields(t) {
		if strings.ReplaceAll(ours, "_", "") == joined {
			return ours
		}
	}
	return name
}

// otherHostsOnly reports whether other MCP hosts keep this key in the file that they share with us.
func otherHostsOnly(name string) bool {
	return slices.Contains([]string{"alwaysallow", "autoapprove", "description", "dev", "enabled", "gallery", "icon", "source", "trust", "version"}, name)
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
	entries = slices.DeleteFunc(entries, serverEntry.off)

	taken := map[string]int{}
	var usable []serverEntry
	var servers []MCPServer
	for _, e := range entries {
		server, fault := e.server()
		if fault == nil && e.Name != "" && taken[e.Name] > 0 {
			fault = e.at.fault("is a second server named %q: rename one", e.Name)
		}
		switch {
		case fault == nil:
			taken[e.Name]++
			usable, servers = append(usable, e), append(servers, server)
		case e.file != nil:
			l.leaveOut(func() *Error { return origin{e.file, fault.key}.place(fault) })
		default:
			return MCP{}, fault
		}
	}
	for i, e := range usable {
		if e.Name == "" {
			servers[i].Name = takeName(servers[i].Name, taken)
		}
	}
	return MCP{ConfigFile: t.ConfigFile, Servers: servers}, nil
}

// takeName returns base, with a number if that is taken, and counts the name as taken.
func takeName(base string, taken map[string]int) string {
	name := base
	for taken[name] > 0 {
		taken[base]++
		name = base + "-" + strconv.Itoa(taken[base])
	}
	taken[name]++
	return name
}

// server checks the entry. One without a name is named after its program or host.
func (e serverEntry) server() (MCPServer, *Error) {
	s := MCPServer{Name: e.Name, Timeout: cmp.Or(e.Timeout, defaultMCPTimeout), AcceptDefaults: e.AcceptDefaults}
	if e.Command != "" && e.URL != "" {
		return s, e.at.fault("has both a command and a url: keep one")
	}
	address, err := url.Parse(e.URL)
	switch {
	case e.Type == "stdio", e.Type == "local", e.Type == "" && e.URL == "":
		if e.Command == "" {
			return s, e.at.fault("needs a command")
		}
		s.Transport, s.Name = TransportStdio, cmp.Or(e.Name, filepath.Base(e.Command))
		s.Command, s.Args, s.Env, s.Dir = e.Command, e.Args, e.Env, e.Cwd
		s.NoSandbox = e.Sandbox != nil && !*e.Sandbox
		return s, nil
	case !slices.Contains([]string{"", "remote", "sse", "http", "shttp", "streamable_http", "streamablehttp"}, e.Type):
		return s, e.at.with("type").fault("must be stdio, http or sse")
	case err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https":
		return s, e.at.with("url").fault("must be an address that starts with http:// or https://")
	case e.Type == "sse", (e.Type == "" || e.Type == "remote") && strings.HasSuffix(strings.TrimRight(address.Path, "/"), "/sse"):
		s.Transport = TransportSSE
	default:
		s.Transport = TransportHTTP
	}
	s.Name, s.URL, s.Headers = cmp.Or(e.Name, address.Hostname()), e.URL, e.Headers
	if e.APIKey != "" {
		s.Headers = map[string]string{"Authorization": "Bearer " + e.APIKey}
		maps.Copy(s.Headers, e.Headers)
	}
	var fault *Error
	s.OAuth, fault = checkOAuth(e.at.with("oauth"), e.OAuth)
	return s, fault
}

// checkOAuth checks the oauth table at k. It splits scopes, which are also written as one string.
func checkOAuth(k key, o MCPOAuth) (MCPOAuth, *Error) {
	if len(o.Scopes) > 0 {
		o.Scopes = strings.Fields(strings.Join(o.Scopes, " "))
	}
	o.GrantType = canonical(o.GrantType)
	redirect, err := url.Parse(o.RedirectURI)
	switch {
	case !slices.Contains([]string{"", oauth.AuthorizationCode, oauth.ClientCredentials, oauth.JWTBearer}, o.GrantType):
		return o, k.with("grant_type").fault("must be authorization_code, client_credentials or jwt_bearer")
	case o.GrantType == oauth.ClientCredentials && (o.ClientID == "" || o.ClientSecret == "" && o.PrivateKeyFile == ""):
		return o, k.fault("needs a client_id, and a client_secret or private_key_file")
	case o.GrantType == oauth.JWTBearer && o.AssertionFile == "":
		return o, k.fault("needs an assertion_file")
	case o.GrantType != oauth.JWTBearer && o.AssertionFile+o.IDPTokenURL != "":
		return o, k.fault("needs the grant_type jwt_bearer for its assertion_file or idp_token_url")
	case o.PrivateKeyFile != "" && (o.GrantType == "" || o.GrantType == oauth.AuthorizationCode):
		return o, k.fault("needs the grant_type client_credentials or jwt_bearer for its private_key_file")
	case o.ClientID == "" && o.ClientSecret+o.PrivateKeyFile != "":
		return o, k.fault("needs the client_id that its secret or key belongs to")
	case o.CallbackPort > 65535:
		return o, k.with("callback_port").fault("must be at most 65535")
	case o.RedirectURI != "" && (err != nil || redirect.Scheme == "" || redirect.Opaque != ""):
		return o, k.with("redirect_uri").fault("must be a whole address, such as http://localhost:8080/callback")
	}
	return o, nil
}
