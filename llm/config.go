package llm

import "net/http"

// Config is the [llm] table of the settings. Only Model is required. Times are in
// seconds, and a nil pointer or a zero leaves the default.
type Config struct {
	// Model is "provider/NAME", such as "anthropic/claude-sonnet-5-6" or "ollama/qwen3".
	Model string `koanf:"model"`
	// CustomLLMProvider names the provider of a Model that has no prefix.
	CustomLLMProvider string `koanf:"custom_llm_provider"`
	// BaseURL replaces the provider's own endpoint.
	BaseURL string `koanf:"base_url"`
	// Protocol is "chat", "responses" or "anthropic". By default the catalogue of
	// models decides, and for a model that it lacks, the provider.
	Protocol string `koanf:"protocol"`
	APIKey   string `koanf:"api_key"`
	// AuthFile is the path of an OAuth token file, used instead of APIKey. It is
	// rewritten whenever the token is refreshed.
	AuthFile string `koanf:"auth_file"`

	// Sampling settings are sent only when they are set, and not to a model that is known to refuse them.
	Temperature *float64 `koanf:"temperature"`
	TopP        *float64 `koanf:"top_p"`
	TopK        *int64   `koanf:"top_k"`
	Seed        *int64   `koanf:"seed"`
	// ReasoningEffort is "none", "low", "medium", "high", or another level that the model knows.
	ReasoningEffort string `koanf:"reasoning_effort"`
	// MaxInputTokens is the prompt size at which the agent should condense. Providers do
	// not read it. By default it follows from the model's context window, if that is known.
	MaxInputTokens  int64 `koanf:"max_input_tokens"`
	MaxOutputTokens int64 `koanf:"max_output_tokens"`
	// CachingPrompt asks for the prompt to be cached, where a server must be asked. The default is true.
	CachingPrompt *bool `koanf:"caching_prompt"`
	// DisableVision replaces each image with a note.
	DisableVision bool `koanf:"disable_vision"`

	// ExtraBody is merged into each request's JSON, and wins over the other settings.
	ExtraBody map[string]any `koanf:"extra_body"`
	// ExtraHeaders are set on each request to the model's server.
	ExtraHeaders map[string]string `koanf:"extra_headers"`

	// Timeout is the longest silence from the server, before or within a reply. The default is 300.
	Timeout float64 `koanf:"timeout"`
	// NumRetries is the number of attempts after the first. The default is 5.
	NumRetries *int `koanf:"num_retries"`
	// Retry n waits RetryMultiplier × 2ⁿ⁻¹, kept between RetryMinWait and RetryMaxWait,
	// unless the server names a time. The defaults are 1, 1 and 64.
	RetryMultiplier float64 `koanf:"retry_multiplier"`
	RetryMinWait    float64 `koanf:"retry_min_wait"`
	RetryMaxWait    float64 `koanf:"retry_max_wait"`

	// Prices are in US dollars, and override those of the server and the catalogue.
	InputCostPerToken  *float64 `koanf:"input_cost_per_token"`
	OutputCostPerToken *float64 `koanf:"output_cost_per_token"`
	// The cache's prices need the two above, and default to that of input.
	CacheReadCostPerToken  *float64 `koanf:"cache_read_cost_per_token"`
	CacheWriteCostPerToken *float64 `koanf:"cache_write_cost_per_token"`

	// Getenv, usually [os.Getenv], lets a provider's usual variable, such as
	// OPENAI_API_KEY, stand in for APIKey at that provider's own endpoint. With nil, no
	// credential is read from the environment.
	Getenv func(name string) string `koanf:"-" json:"-" toml:"-"`
	// OnCredential is told of each key and token before its first use, refreshed ones
	// included, so that the host can mask it. It may be called from any goroutine.
	OnCredential func(secret string) `koanf:"-" json:"-" toml:"-"`
	// Transport replaces the default one, which honours HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
	Transport http.RoundTripper `koanf:"-" json:"-" toml:"-"`
}
