package remote

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/oauth"
)

// findEndpoint sets the base address, and the service that it belongs to.
func (m *Model) findEndpoint() error {
	address := strings.TrimSpace(m.Config.BaseURL)
	if address == "" {
		address = m.provider.BaseURL
		if err := m.checkDefaultAddress(); err != nil {
			return err
		}
	}
	base, err := url.Parse(address)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" {
		return Invalid(`[llm] base_url is not an http:// or https:// address; write it like "http://localhost:8080/v1"`)
	}
	password, _ := base.User.Password()
	m.secrets.add(password)
	for name, values := range base.Query() {
		if namesCredential(name) {
			m.secrets.add(values[0])
		}
	}
	base.Host = strings.ToLower(base.Host)
	m.Base, m.Host = base, hostOf(base)
	m.completePath()
	return nil
}

func (m *Model) checkDefaultAddress() error {
	own := m.provider
	switch own.Name {
	case "azure":
		return Invalid(`set [llm] base_url to the endpoint of your Azure resource, such as "https://NAME.openai.azure.com"`)
	case "openai", "anthropic":
		// Whoever set this variable may not want their prompts or key to go to the provider.
		variable := strings.ToUpper(own.Name) + "_BASE_URL"
		other := strings.TrimRight(m.Config.Getenv(variable), "/")
		if other != "" && other != own.BaseURL {
			return Invalid("%s is set, but ohfw does not read it; set [llm] base_url or LLM_BASE_URL to that address, or to %s", variable, own.BaseURL)
		}
	}
	if own.BaseURL == "" {
		return Invalid("the provider %q has no address of its own; set [llm] base_url", own.Name)
	}
	return nil
}

// completePath leaves the base's path ready for the protocol's own. Users give less
// than that, as only a host, or more, as the address of a request.
func (m *Model) completePath() {
	path := strings.TrimRight(m.Base.Path, "/")
	for _, request := range []string{"/chat/completions", "/responses", "/messages"} {
		path = strings.TrimSuffix(path, request)
	}
	switch {
	case m.Config.Protocol == Anthropic:
		path = strings.TrimSuffix(path, "/v1")
	case m.provider.Name == "azure" && !strings.HasSuffix(path, "/v1"):
		// Azure's v1 API takes the deployment's name as the model, and needs no version.
		path, _, _ = strings.Cut(path+"/", "/openai/")
		path = strings.TrimSuffix(path, "/") + "/openai/v1"
		query := m.Base.Query()
		query.Del("api-version")
		m.Base.RawQuery = query.Encode()
	case path == "" && (m.provider.Name != "openai" || m.Host.Name == "openai"):
		own, _ := url.Parse(m.provider.BaseURL)
		path = cmp.Or(own.Path, "/v1")
	}
	m.Base.Path = path
}

func (m *Model) findCredential() error {
	c := &m.Config
	c.APIKey, m.keySource = strings.TrimSpace(c.APIKey), "[llm] api_key or LLM_API_KEY"
	if c.AuthFile != "" {
		m.secrets.add(c.APIKey)
		m.keySource = "[llm] auth_file, and authorise again if the token was revoked"
		m.tokens = &oauth.File{Path: c.AuthFile, Client: m.client, OnSecret: m.secrets.add}
		return m.tokens.Check()
	}
	for _, variable := range m.Host.KeyVariables {
		if c.APIKey == "" {
			c.APIKey, m.keySource = strings.TrimSpace(c.Getenv(variable)), variable
		}
	}
	if c.APIKey == "" && m.Host.Name != "" && m.headers.Get("Authorization") == "" && m.headers.Get("Api-Key") == "" {
		return &llm.Error{ID: llm.ErrAuth, Message: fmt.Sprintf("%s needs an API key; set %s or [llm] api_key", m.Base.Host, m.Host.KeyVariables[0])}
	}
	m.secrets.add(c.APIKey)
	if strings.ContainsFunc(c.APIKey, func(r rune) bool { return r < ' ' || r > '~' }) {
		return Invalid("the API key has a line break or a character outside ASCII; check %s", m.keySource)
	}
	return nil
}

func (m *Model) readHeaders() error {
	m.headers = http.Header{}
	for name, value := range m.Config.ExtraHeaders {
		value = strings.TrimSpace(value)
		if namesCredential(name) {
			m.secrets.add(value[strings.LastIndexByte(value, ' ')+1:]) // after a scheme such as Bearer
		}
		if !httpguts.ValidHeaderFieldName(name) {
			return Invalid("[llm] extra_headers has a name with a space, a colon or the like; write each header as NAME = \"VALUE\"")
		}
		if !httpguts.ValidHeaderFieldValue(value) {
			return Invalid("[llm] extra_headers.%s has a line break or a control character; remove it", name)
		}
		m.headers.Set(name, value)
	}
	return nil
}

// header returns the headers of a request that carries a credential, which may be empty.
func (m *Model) header(credential string) http.Header {
	h := http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}, "User-Agent": {"ohfw"}}
	if m.Config.Protocol == Anthropic {
		h.Set("Anthropic-Version", "2023-06-01")
	}
	isKey := m.tokens == nil
	switch {
	case credential == "":
	case isKey && m.Config.Protocol == Anthropic:
		h.Set("X-Api-Key", credential)
	case isKey && m.provider.Name == "azure":
		h.Set("Api-Key", credential)
	default:
		h.Set("Authorization", "Bearer "+credential)
	}
	for name, values := range m.headers {
		h[name] = values
	}
	return h
}

// namesCredential reports whether a header or a query parameter holds a credential.
func namesCredential(name string) bool {
	return containsAny(strings.ToLower(name), "key", "token", "secret", "password", "auth", "cookie")
}

func containsAny(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

func newClient(transport http.RoundTripper) *http.Client {
	if transport == nil {
		transport = newTransport()
	}
	// A redirect is never followed, so a credential reaches one address only.
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// secrets are the credentials that a model has seen.
type secrets struct {
	mu     sync.Mutex
	known  []string
	notify func(string)
}

func (s *secrets) add(secret string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if secret == "" || slices.Contains(s.known, secret) {
		return
	}
	s.known = append(s.known, secret)
	if s.notify != nil {
		s.notify(secret)
	}
}

// mask hides the credentials in text. Placeholders such as "none" or "ollama" are too
// short to be any.
func (s *secrets) mask(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range s.known {
		if len(secret) >= 8 {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return text
}
