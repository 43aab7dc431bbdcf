package config

import (
	"fmt"
	"testing"
)

const models = `[llm]
model = "openai/big"
api_key = "parent"
top_p = 0.5
[llm.small]
model = "openai/small"
[llm.other]
model = "anthropic/other"
[llm.local]
base_url = "http://localhost:1234/v1"
[llm.oauth]
auth_file = "token.json"
`

func TestNamedModelsInheritButKeysStayWithTheirService(t *testing.T) {
	h := newHome(t)
	for name, want := range map[string][]any{
		"small": {"openai/small", "parent", 0.5},
		"other": {"anthropic/other", "", 0.5},
		"local": {"openai/big", "", 0.5},
		"oauth": {"openai/big", "", 0.5},
	} {
		s := h.clean(models, "OHFW_AGENT_LLM_CONFIG="+name, "OHFW_CONDENSER_LLM_CONFIG="+name)
		equal(t, name, []any{s.LLM.Model, s.LLM.APIKey, *s.LLM.TopP}, want)
		equal(t, name, []any{s.Condenser.LLM.Model, s.Condenser.LLM.APIKey, *s.Condenser.LLM.TopP}, want)
	}
	equal(t, "another provider by variable", h.clean(models, "LLM_MODEL=anthropic/x").LLM.APIKey, "")
	equal(t, "a proxy by variable", h.clean(models, "LLM_BASE_URL=http://localhost:1/v1").LLM.APIKey, "parent")
}

func TestExtrasAreKeptAsWrittenAndStayWithTheirService(t *testing.T) {
	const extras = `[llm]
model = "openai/big"
protocol = "Responses"
extra_body = { chat_template_kwargs = { enableThinking = false }, "a.b" = 1 }
extra_headers = { X-Api-Key = "credential-01" }
[llm.other]
model = "anthropic/other"
`
	s := newHome(t).clean(extras, "OHFW_CONDENSER_LLM_CONFIG=other")
	equal(t, "own", fmt.Sprint(s.LLM.Protocol, s.LLM.ExtraBody, s.LLM.ExtraHeaders), "responsesmap[a.b:1 chat_template_kwargs:map[enableThinking:false]] map[X-Api-Key:credential-01]")
	equal(t, "other", fmt.Sprint(s.Condenser.LLM.Protocol, s.Condenser.LLM.ExtraBody, s.Condenser.LLM.ExtraHeaders), "map[] map[]")
	equal(t, "credentials", s.Credentials(), []string{"credential-01"})
}

func TestTheModelFlagIsAboutTheAgent(t *testing.T) {
	h := newHome(t)
	h.overrides = map[string]any{"llm.model": "openai/flag"}
	s := h.clean(models + "[agent]\nllm_config = 'small'\n[condenser]\nllm_config = 'small'")
	equal(t, "models", []string{s.LLM.Model, s.Condenser.LLM.Model}, []string{"openai/flag", "openai/small"})
}

func TestAuthFile(t *testing.T) {
	h := newHome(t)
	equal(t, "absent", h.clean("").LLM.AuthFile, "")
	h.write("auth.json", "{}")
	equal(t, "present", h.clean("").LLM.AuthFile, h.path("auth.json"))
	equal(t, "at another provider", h.clean("llm.model = 'openai/a'", "LLM_MODEL=anthropic/b").LLM.AuthFile, "")
	equal(t, "under a key", h.clean("llm.auth_file = 'a'", "LLM_API_KEY=k").LLM.AuthFile, "")
	equal(t, "variables", h.clean("", "OPENAI_API_KEY=k").LLM.Getenv("OPENAI_API_KEY"), "k")
}

func TestCredentials(t *testing.T) {
	s := newHome(t).clean(`
llm = { api_key = "credential-01", base_url = "https://u:credential-02@example.com/v1", unpicked = { api_key = "credential-03" } }
server.token = "credential-04"
nats = { url = "nats://a:4222, nats://credential-05@b:4222", user = "not-a-credential", password = "credential-06", token = "short" }
secrets.A = "credential-07"
sandbox = { env = ["GH_TOKEN", "EDITOR"], runtime_startup_env_vars = { NPM_TOKEN = "credential-08", SSH_KEY_PATH = "not-a-credential" } }
plugins.p = { apiKey = "credential-09", sort_key = "not-a-credential" }
[mcp]
stdio_servers = [{ command = "x", env = { SLACK_BOT_TOKEN = "credential-10" } }]
shttp_servers = [{ url = "https://example.com/?api_key=credential-11", api_key = "credential-12", headers = { X-Api-Key = "credential-13" } }]
`, "OPENAI_API_KEY=credential-14", "ANTHROPIC_API_KEY=credential-15", "GH_TOKEN=credential-16", "EDITOR=not-a-credential", "LLM_API_KEY=credential-17")
	s.LLM.APIKey = "credential-18"
	var want []string
	for i := range 18 {
		want = append(want, fmt.Sprintf("credential-%02d", i+1))
	}
	equal(t, "credentials", s.Credentials(), want)
}
