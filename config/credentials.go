package config

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ohfw/ohfw/llm"
)

// minSecret is the length below which a value turns up by chance too often to be masked.
const minSecret = 12

func tooShort(secret string) bool { return utf8.RuneCountInString(secret) < minSecret }

// Credentials returns every configured value that must be masked, sorted and
// without repeats: keys, tokens and passwords, the [secrets] table, and the model
// providers' variables that [Load] saw, in use or not. Values under 12 characters are left out.
func (s Settings) Credentials() []string {
	found := slices.Clone(s.seen)
	add := func(name, value string) { found = append(found, credentialsIn(name, value)...) }
	addAll := func(values map[string]string) {
		for name, value := range values {
			add(name, value)
		}
	}
	for _, value := range s.Secrets {
		found = append(found, value)
	}
	for _, model := range []*llm.Config{&s.LLM, s.Condenser.LLM} {
		if model != nil {
			add("api_key", model.APIKey)
			add("url", model.BaseURL)
			addAll(model.ExtraHeaders)
			found = append(found, credentialsUnder("", model.ExtraBody)...)
		}
	}
	add("token", s.Server.Token)
	addAll(map[string]string{"token": s.NATS.Token, "password": s.NATS.Password, "url": s.NATS.URL})
	addAll(s.Sandbox.RuntimeStartupEnvVars)
	for _, server := range s.MCP.Servers {
		add("url", server.URL)
		addAll(server.Env)
		addAll(server.Headers)
	}
	for _, settings := range s.Plugins {
		found = append(found, credentialsUnder("", settings)...)
	}
	found = slices.DeleteFunc(found, tooShort)
	slices.Sort(found)
	return slices.Compact(found)
}

// PrivateFiles returns the files that hold settings or credentials, sorted and without
// repeats. It includes each auth_file that [Load] saw, in use or not.
func (s Settings) PrivateFiles() []string {
	files := append([]string{s.File, s.MCP.ConfigFile, s.LLM.AuthFile, s.NATS.CredentialsFile, s.NATS.NKeyFile, s.NATS.TokenFile, s.NATS.TLSKey}, s.authFiles...)
	if s.Condenser.LLM != nil {
		files = append(files, s.Condenser.LLM.AuthFile)
	}
	slices.Sort(files)
	return slices.Compact(slices.DeleteFunc(files, func(path string) bool { return path == "" }))
}

var credentialName = regexp.MustCompile(`(?i)((api|access|secret|private)[-_]?key|token|secret|password|^cookie)$`)

// credentialsIn returns the credentials in a value, judging by the name of its key, variable or header.
func credentialsIn(name, value string) []string {
	value = strings.TrimSpace(value)
	if credentialName.MatchString(name) {
		return []string{value}
	}
	if strings.EqualFold(name, "Authorization") {
		return []string{value[strings.LastIndexByte(value, ' ')+1:]}
	}
	var found []string
	for address := range strings.SplitSeq(value, ",") {
		u, err := url.Parse(strings.TrimSpace(address))
		if err != nil || u.Host == "" {
			continue
		}
		if password, ok := u.User.Password(); ok {
			_, escaped, _ := strings.Cut(u.User.String(), ":")
			found = append(found, password, escaped)
		} else if u.Scheme == "nats" || u.Scheme == "tls" {
			found = append(found, u.User.Username()) // NATS reads a lone user as a token
		}
		for name, values := range u.Query() {
			if credentialName.MatchString(name) {
				found = append(found, values...)
			}
		}
	}
	return found
}

// credentialsUnder returns the credentials at any depth of a decoded value, whose key is name.
func credentialsUnder(name string, value any) (found []string) {
	switch v := value.(type) {
	case string:
		return credentialsIn(name, v)
	case []any:
		for _, item := range v {
			found = append(found, credentialsUnder("", item)...) // A list's name says what it is about, as in secret = [paths].
		}
	case table:
		for key, item := range v {
			found = append(found, credentialsUnder(key, item)...)
		}
	}
	return found
}

// providerKeys returns the keys in the environment that a model could be given,
// and the credentials among the variables that commands inherit.
func (l *loader) providerKeys(s *Settings) []string {
	names := append([]string{"OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY"}, s.Sandbox.Env...)
	for _, model := range []*llm.Config{&s.LLM, s.Condenser.LLM} {
		if model != nil {
			names = append(names, strings.ToUpper(provider(model.Model, model.CustomLLMProvider))+"_API_KEY")
		}
	}
	var found []string
	for _, name := range names {
		found = append(found, credentialsIn(name, l.env[name])...)
	}
	return found
}
