package remote

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/oauth"
	"github.com/ohfw/ohfw/llm/internal/prompt"
)

// Service is a provider prefix.
type Service struct {
	Name string
	// BaseURL is the default endpoint. Without one, the user must give it.
	BaseURL string
	// KeyVariable holds the key for BaseURL's host, and for no other.
	KeyVariable string
}

// Services returns the known providers. All but Anthropic speak OpenAI's protocol.
func Services() []Service {
	return []Service{
		{"anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"},
		{"openai", "https://api.openai.com/v1", "OPENAI_API_KEY"},
		{"deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"},
		{"gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"},
		{"groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"},
		{"mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY"},
		{"openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"},
		{"xai", "https://api.x.ai/v1", "XAI_API_KEY"},
		{"ollama", "http://localhost:11434/v1", ""},
		{"ollama_chat", "http://localhost:11434/v1", ""},
		{"lm_studio", "http://localhost:1234/v1", ""},
		{"hosted_vllm", "", ""},
		{"litellm_proxy", "", ""},
	}
}

// Lookup returns the service with that name.
func Lookup(name string) (Service, bool) {
	for _, s := range Services() {
		if s.Name == name {
			return s, true
		}
	}
	return Service{}, false
}

// Invalid returns the error for a wrong setting.
func Invalid(format string, args ...any) error {
	return &llm.Error{ID: llm.ErrConfig, Message: fmt.Sprintf(format, args...)}
}

// New checks the settings, whose Model is a bare name, and returns the model. It makes no request.
func New(cfg llm.Config, api API) (llm.Model, error) {
	if cfg.Model == "" {
		return nil, Invalid(`[llm] model has no name; write it as "%s/NAME"`, api.Name)
	}
	if err := checkNumbers(&cfg); err != nil {
		return nil, err
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, 300)
	cfg.NumRetries = cmp.Or(cfg.NumRetries, new(5))
	cfg.RetryMultiplier = cmp.Or(cfg.RetryMultiplier, 1)
	cfg.RetryMinWait = cmp.Or(cfg.RetryMinWait, 1)
	cfg.RetryMaxWait = cmp.Or(cfg.RetryMaxWait, max(64, cfg.RetryMinWait))
	cfg.ReasoningEffort = strings.ToLower(strings.TrimSpace(cfg.ReasoningEffort))
	if cfg.Getenv == nil {
		cfg.Getenv = func(string) string { return "" }
	}
	m := &Model{Config: cfg, api: api, client: newClient(cfg.Transport), repairer: prompt.NewRepairer(api.ValidID), seed: maphash.MakeSeed()}
	m.secrets.notify = cfg.OnCredential
	if err := m.findEndpoint(); err != nil {
		return nil, err
	}
	if err := m.findCredential(); err != nil {
		return nil, err
	}
	m.owner = api.Name + "/" + cfg.Model + "@" + m.Base.Hostname()
	return m, nil
}

func checkNumbers(c *llm.Config) error {
	for _, n := range []struct {
		key   string
		value float64
	}{
		{"timeout", c.Timeout}, {"num_retries", float64(valueOf(c.NumRetries))},
		{"retry_multiplier", c.RetryMultiplier}, {"retry_min_wait", c.RetryMinWait}, {"retry_max_wait", c.RetryMaxWait},
		{"temperature", valueOf(c.Temperature)}, {"top_p", valueOf(c.TopP)}, {"max_output_tokens", float64(c.MaxOutputTokens)},
		{"input_cost_per_token", valueOf(c.InputCostPerToken)}, {"output_cost_per_token", valueOf(c.OutputCostPerToken)},
	} {
		if n.value < 0 || math.IsNaN(n.value) || math.IsInf(n.value, 0) {
			return Invalid("[llm] %s is %v; set it to a finite number that is not negative", n.key, n.value)
		}
	}
	if (c.InputCostPerToken == nil) != (c.OutputCostPerToken == nil) {
		return Invalid("set both [llm] input_cost_per_token and output_cost_per_token, or neither")
	}
	return nil
}

func valueOf[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

func (m *Model) findEndpoint() error {
	address := strings.TrimSpace(m.Config.BaseURL)
	if address == "" {
		own, _ := Lookup(m.api.Name)
		address = own.BaseURL
		// Whoever set this variable may not want their prompts or key to go to the provider.
		variable := strings.ToUpper(own.Name) + "_BASE_URL"
		if other := strings.TrimRight(m.Config.Getenv(variable), "/"); other != "" && other != address {
			return Invalid("%s is set, but ohfw does not read it; set [llm] base_url or LLM_BASE_URL to that address, or to %s", variable, address)
		}
	}
	base, err := url.Parse(address)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" {
		return Invalid(`[llm] base_url is not an http:// or https:// address; write it like "http://localhost:8080/v1"`)
	}
	base.Host = strings.ToLower(base.Host)
	base.Path = strings.TrimRight(base.Path, "/")
	for _, suffix := range m.api.Suffixes {
		base.Path = strings.TrimSuffix(base.Path, suffix)
	}
	password, _ := base.User.Password()
	m.secrets.add(password)
	for name, values := range base.Query() {
		if name = strings.ToLower(name); strings.Contains(name, "key") || strings.Contains(name, "token") {
			m.secrets.add(values[0])
		}
	}
	m.Base = base
	return nil
}

// Service returns the hosted provider whose own endpoint this model uses, if any.
func (m *Model) Service() Service {
	origin := m.Base.Scheme + "://" + strings.TrimSuffix(m.Base.Host, ":443") + "/"
	for _, s := range Services() {
		if s.KeyVariable != "" && strings.HasPrefix(s.BaseURL+"/", origin) {
			return s
		}
	}
	return Service{}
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
	if s := m.Service(); c.APIKey == "" && s.KeyVariable != "" {
		c.APIKey, m.keySource = strings.TrimSpace(c.Getenv(s.KeyVariable)), s.KeyVariable
		if c.APIKey == "" {
			return &llm.Error{ID: llm.ErrAuth, Message: fmt.Sprintf("%s needs an API key; set %s or [llm] api_key", m.Base.Host, s.KeyVariable)}
		}
	}
	m.secrets.add(c.APIKey)
	if strings.ContainsFunc(c.APIKey, func(r rune) bool { return r < ' ' || r > '~' }) {
		return Invalid("the API key has a line break or a character outside ASCII; check %s", m.keySource)
	}
	return nil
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
