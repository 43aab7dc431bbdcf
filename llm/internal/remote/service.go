package remote

import (
	"net/url"
	"slices"
	"strings"
)

// Service is a provider prefix.
type Service struct {
	Name string
	// BaseURL is the default endpoint. Without one, the user must give it.
	BaseURL string
	// KeyVariables hold the key for the service's own hosts, and for no other.
	KeyVariables []string
	// Domains have further hosts of the service below them, such as regional ones.
	Domains []string
	// Local says that it runs open models, which the catalogue does not describe.
	Local bool
}

// Services returns the known providers.
func Services() []Service {
	return []Service{
		{Name: "anthropic", BaseURL: "https://api.anthropic.com", KeyVariables: []string{"ANTHROPIC_API_KEY"}},
		{Name: "openai", BaseURL: "https://api.openai.com/v1", KeyVariables: []string{"OPENAI_API_KEY"}, Domains: []string{"api.openai.com"}},
		{
			Name: "azure", KeyVariables: []string{"AZURE_API_KEY", "AZURE_OPENAI_API_KEY"},
			Domains: []string{"openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"},
		},
		{Name: "deepseek", BaseURL: "https://api.deepseek.com/v1", KeyVariables: []string{"DEEPSEEK_API_KEY"}},
		{Name: "gemini", BaseURL: "https://generativelanguage.googleapis.com/v1beta/openai", KeyVariables: []string{"GEMINI_API_KEY"}},
		{Name: "groq", BaseURL: "https://api.groq.com/openai/v1", KeyVariables: []string{"GROQ_API_KEY"}},
		{Name: "mistral", BaseURL: "https://api.mistral.ai/v1", KeyVariables: []string{"MISTRAL_API_KEY"}},
		{Name: "openrouter", BaseURL: "https://openrouter.ai/api/v1", KeyVariables: []string{"OPENROUTER_API_KEY"}},
		{Name: "xai", BaseURL: "https://api.x.ai/v1", KeyVariables: []string{"XAI_API_KEY"}},
		{Name: "ollama", BaseURL: "http://localhost:11434/v1", Local: true},
		{Name: "ollama_chat", BaseURL: "http://localhost:11434/v1", Local: true},
		{Name: "lm_studio", BaseURL: "http://localhost:1234/v1", Local: true},
		{Name: "hosted_vllm", Local: true},
		{Name: "litellm_proxy"},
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

// hostOf returns the hosted service that an address belongs to, if any.
func hostOf(address *url.URL) Service {
	if address.Scheme != "https" {
		return Service{}
	}
	host := strings.TrimSuffix(address.Host, ":443")
	for _, s := range Services() {
		below := slices.ContainsFunc(s.Domains, func(domain string) bool { return strings.HasSuffix(host, "."+domain) })
		if below || strings.HasPrefix(s.BaseURL+"/", "https://"+host+"/") {
			return s
		}
	}
	return Service{}
}

// Uses reports whether the model is reached through a service, by its prefix or its address.
func (m *Model) Uses(service string) bool {
	return m.provider.Name == service || m.Host.Name == service
}
