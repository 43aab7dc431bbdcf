package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/internal/testenv"
)

// home is a user's home folder, with OHFW_HOME at its usual place inside.
type home struct {
	t         *testing.T
	dir       string
	overrides map[string]any
}

func newHome(t *testing.T) *home { return &home{t: t, dir: t.TempDir()} }

func (h *home) path(name string) string { return filepath.Join(h.dir, ".ohfw", name) }

func (h *home) write(name, text string) {
	h.t.Helper()
	if err := errors.Join(os.MkdirAll(h.path(""), 0o700), os.WriteFile(h.path(name), []byte(text), 0o600)); err != nil {
		h.t.Fatal(err)
	}
}

func (h *home) load(file string, env ...string) (Settings, []string, error) {
	h.t.Helper()
	h.write("config.toml", file)
	return Load(Options{Environ: append(env, "HOME="+h.dir), Overrides: h.overrides})
}

// clean loads settings that must give neither a warning nor an error.
func (h *home) clean(file string, env ...string) Settings {
	h.t.Helper()
	s, warnings, err := h.load(file, env...)
	if err != nil || len(warnings) > 0 {
		h.t.Fatalf("loading\n%s\ngave %v, %q", file, err, warnings)
	}
	return s
}

// short drops the folder from the paths in a message.
func (h *home) short(text string) string {
	return strings.ReplaceAll(text, h.path("")+string(filepath.Separator), "")
}

// refused checks that loading fails with a message that starts with want and holds no value marked "hush".
func (h *home) refused(file, want string, env ...string) {
	h.t.Helper()
	_, _, err := h.load(file, env...)
	if _, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(h.short(err.Error()), want) || strings.Contains(err.Error(), "hush") {
		h.t.Errorf("loading\n%s\ngave %v\nwant %s", file, err, want)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

const openHandsStyle = `[core]
file_store = "local"                       # or "memory", "nats"
file_store_path = "~/.openhands/events"
save_trajectory_path = "~/.openhands/trajectories"

[event_stream]
subscribers = ["agent_controller", "runtime", "memory"]  # the built-in ones to attach
queue_timeout = 0.1
`

func TestFileAsPeopleSaveIt(t *testing.T) {
	var utf16 strings.Builder
	for _, c := range openHandsStyle {
		utf16.WriteString(string(c) + "\x00")
	}
	for name, file := range map[string]string{
		"plain":   openHandsStyle,
		"windows": "\xef\xbb\xbf" + strings.ReplaceAll(openHandsStyle, "\n", "\r\n"),
		"utf-16":  "\xff\xfe" + utf16.String(),
		"case":    strings.NewReplacer("[core]", "[Core]", "file_store_path", "File-Store-Path", "local", "LOCAL", "runtime", "Runtime").Replace(openHandsStyle),
	} {
		h := newHome(t)
		s := h.clean(file)
		want := Default().Core
		want.FileStore = StoreLocal
		want.FileStorePath = filepath.Join(h.dir, ".openhands", "events")
		want.SaveTrajectoryPath = filepath.Join(h.dir, ".openhands", "trajectories")
		equal(t, name, s.Core, want)
		equal(t, name, s.EventStream, Default().EventStream)
	}
}

func TestNothingIsReadFromHereOrWrittenAtHome(t *testing.T) {
	h := newHome(t)
	for _, name := range []string{"config.toml", "mcp.json", "auth.json", ".env"} {
		h.write(name, "not valid")
	}
	t.Chdir(h.path(""))
	empty := t.TempDir()
	s, warnings, err := Load(Options{Environ: []string{"HOME=" + empty}})
	if err != nil || warnings != nil {
		t.Fatal(err, warnings)
	}
	equal(t, "paths", []string{s.File, s.MCP.ConfigFile, s.LLM.AuthFile, s.Core.FileStorePath}, []string{"", "", "", filepath.Join(empty, ".ohfw", "events")})
	if _, err := os.Stat(s.Home); err == nil {
		t.Error("Load made the home")
	}
}

func TestDefaultIgnoresTheEnvironment(t *testing.T) {
	t.Setenv("OHFW_HOME", t.TempDir())
	t.Setenv("OPENAI_API_KEY", "hush-hush-hush-hush")
	s := Default()
	if s.Home != "" || s.LLM.Getenv != nil || len(s.Credentials()) > 0 || s.Validate() != nil {
		t.Errorf("got %+v", s)
	}
	if (Settings{}).Validate() == nil {
		t.Error("zero settings, whose sandbox is off, are valid")
	}
}

func TestPrecedence(t *testing.T) {
	h := newHome(t)
	const file = "[llm]\nmodel = 'file'"
	equal(t, "file", h.clean(file, "LLM_MODEL=").LLM.Model, "file")
	equal(t, "OpenHands' variable", h.clean(file, "LLM_MODEL=theirs\r").LLM.Model, "theirs")
	equal(t, "our variable", h.clean(file, "OHFW_LLM_MODEL=ours", "LLM_MODEL=theirs").LLM.Model, "ours")
	h.overrides = map[string]any{"llm.model": "flag", "sandbox.enabled": false, "sandbox.timeout": time.Minute, "core.workspace_base": ""}
	s := h.clean(file, "OHFW_LLM_MODEL=ours")
	equal(t, "flags", []any{s.LLM.Model, s.Sandbox.Enabled, s.Sandbox.Timeout, s.Core.WorkspaceBase}, []any{"flag", false, time.Minute, ""})
}

func TestVariables(t *testing.T) {
	s := newHome(t).clean("[sandbox]\nenv = ['A', 'B', 'C']",
		"OHFW_EVENT_STREAM_SUBSCRIBERS=runtime, main", "OHFW_SANDBOX_NETWORK=False", "OHFW_SANDBOX_ENV=[]",
		`OHFW_SANDBOX_RUNTIME_STARTUP_ENV_VARS={Mode = "x"}`, "OHFW_SECRETS_My_Token=hush-hush-hush", "OHFW_LLM_TEMPERATURE=0",
		"OHFW_TEST_DATA=x", "OHFW_PLUGIN_COOKIE=x", "OHFW_PLUGINS_X=x", "OHFW_OPENHANDS_PYTHON=x")
	equal(t, "list", s.EventStream.Subscribers, []string{"runtime", "main"})
	sandbox := Default().Sandbox
	sandbox.Network, sandbox.Env, sandbox.RuntimeStartupEnvVars = false, []string{}, map[string]string{"Mode": "x"}
	equal(t, "sandbox", s.Sandbox, sandbox)
	equal(t, "secrets", s.Secrets, map[string]string{"My_Token": "hush-hush-hush"})
	equal(t, "a zero that is set", s.LLM.Temperature, new(0.0))
}

func TestPaths(t *testing.T) {
	h, here := newHome(t), t.TempDir()
	t.Chdir(here)
	s := h.clean("sandbox.read = ['a,b', '~']\nsandbox.write = 'out'\npython.path = 'venv/bin/python'\nbrowser.path = 'chromium'", "OHFW_CORE_WORKSPACE_BASE=w")
	equal(t, "lists", append(s.Sandbox.Read, s.Sandbox.Write...), []string{h.path("a,b"), h.dir, h.path("out")})
	equal(t, "programs", []string{s.Python.Path, s.Browser.Path}, []string{h.path("venv/bin/python"), "chromium"})
	equal(t, "from a variable", s.Core.WorkspaceBase, filepath.Join(here, "w"))
	equal(t, "home", h.clean("", "OHFW_HOME=~/o").Home, filepath.Join(h.dir, "o"))
	equal(t, "relative home", h.clean("", "OHFW_HOME=o").Home, filepath.Join(here, "o"))
}

func TestTimes(t *testing.T) {
	for _, written := range []string{"90", "90.0", "'90'", "'1m30s'"} {
		s := newHome(t).clean(fmt.Sprintf("sandbox.timeout = %s\nllm.timeout = %[1]s", written))
		equal(t, written, []any{s.Sandbox.Timeout, s.LLM.Timeout}, []any{90 * time.Second, 90.0})
	}
}

func TestPluginTablesAreKeptAsWritten(t *testing.T) {
	s := newHome(t).clean("[plugins.'My.Plugin']\nMaxItems = 3\n'a.b' = ''\npath = 'rel'\nrules = [{Deny = true}]\n[plugins.empty]")
	equal(t, "plugins", s.Plugins, map[string]map[string]any{
		"My.Plugin": {"MaxItems": int64(3), "a.b": "", "path": "rel", "rules": []any{map[string]any{"Deny": true}}},
		"empty":     {},
	})
}

func TestFaults(t *testing.T) {
	h := newHome(t)
	for file, want := range map[string]string{
		"[llm]\napi_key = hush-hush":                            "config.toml:2: not valid TOML",
		"[llm]\napi_key = 'hush\n":                              "config.toml:2: not valid TOML",
		"[llm]\nmodel = 'a'\nModel = 'b'":                       "config.toml:2: llm.model is also set as llm.Model",
		"[llm]\napi_key = ['hush']":                             "config.toml:2: llm.api_key must be a string",
		"[llm.x]\n\ntop_p = 'hush'":                             "config.toml:3: llm.x.top_p must be a number",
		"core = 1":                                              "config.toml:1: core must be a table",
		"[core]\nmax_iterations = 1.5":                          "config.toml:2: core.max_iterations must be a whole number",
		"[core]\nmax_iterations = 0":                            "config.toml:2: core.max_iterations must be above zero",
		"[core]\nmax_budget_per_task = -1":                      "config.toml:2: core.max_budget_per_task must not be negative",
		"[core]\nmax_budget_per_task = nan":                     "config.toml:2: core.max_budget_per_task must be a number",
		"[core]\nfile_store = 's3'":                             "config.toml:2: core.file_store has an unknown value; choose from local, memory, nats",
		"[core]\nfile_store = 'nats'":                           `config.toml:2: core.file_store is "nats", so set url`,
		"[event_stream]\nsubscribers = []":                      `config.toml:2: event_stream.subscribers must include "runtime"`,
		"[event_stream]\nsubscribers = ['memory']":              `config.toml:2: event_stream.subscribers must include "runtime"`,
		"[event_stream]\nsubscribers = ['runtime',\n'memroy']":  `config.toml:3: event_stream.subscribers.1 has an unknown value; did you mean "memory"?`,
		"[sandbox]\ntimeout = 'soon'":                           "config.toml:2: sandbox.timeout must be a number of seconds",
		"[sandbox]\ntimeout = 1e30":                             "config.toml:2: sandbox.timeout must be a number of seconds",
		"[sandbox]\nnetwork = 'none'":                           "config.toml:2: sandbox.network must be true, false or \"ask\"",
		"[sandbox]\nwrite = ['']":                               "config.toml:2: sandbox.write.0 must be a path",
		"[sandbox]\nread = ['~other']":                          "config.toml:2: sandbox.read.0 is not a usable path",
		"[sandbox]\nenv = ['TOKEN=hush']":                       "config.toml:2: sandbox.env.0 must be a variable's name",
		"[sandbox]\nsecrets = ['hush-hush-hush']":               "config.toml:2: sandbox.secrets.0 must be the name of an entry",
		"[sandbox]\nnetwk = false":                              "config.toml:2: unknown key sandbox.netwk; did you mean sandbox.network?",
		"[security]\nz = 1\na = 1":                              "config.toml:2: unknown key security.z\nconfig.toml:3: unknown key security.a\n",
		"[securty]\nconfirmation_mode = true":                   "config.toml:1: unknown key securty; did you mean security?",
		"confirmation_mode = true":                              "config.toml:1: unknown key confirmation_mode; did you mean security.confirmation_mode?",
		"[agent]\nconfirmation_mode = true":                     "config.toml:2: unknown key agent.confirmation_mode",
		"[secrets]\nPIN = 'hush'":                               "config.toml:2: secrets.PIN is under 12 characters",
		"[server]\ntoken = 'hush'":                              "config.toml:2: server.token must have at least 12",
		"[server]\naddress = '8420'":                            "config.toml:2: server.address must be a host and a port",
		"[nats]\npassword = 'hush'":                             "config.toml:2: nats.password needs user",
		"[condenser]\nmax_size = 2":                             "config.toml:1: condenser.keep_first must be under half",
		"[llm.fast]\n[agent.CodeActAgent]\nllm_config = 'fsat'": `config.toml:3: agent.llm_config names the table [llm.fsat], which does not exist; did you mean "fast"?`,
		"[plugins.p]\nx = [inf]":                                "config.toml:2: plugins.p.x must hold only finite",
		"[plugins.p" + strings.Repeat(".a", 100) + "]":          "config.toml:1: plugins.p.a is nested too deeply",
	} {
		h.refused(file, want)
	}
	h.refused("", "OHFW_CORE_SYNC: core.sync must be true or false", "OHFW_CORE_SYNC=hush")
	h.refused("", "OHFW_SANDBOX_NETWK: unknown key", "OHFW_SANDBOX_NETWK=0")
	h.refused("", "OHFW_SECRETS_A: secrets.A is under 12", "OHFW_SECRETS_A=hush")
	if _, _, err := h.load(strings.Repeat("#", maxFileSize+1)); err == nil || !strings.Contains(err.Error(), "4 MiB") {
		t.Errorf("a huge file gave %v", err)
	}
	if _, _, err := Load(Options{File: h.path("absent"), Environ: []string{"HOME=" + h.dir}}); err == nil || !strings.HasPrefix(h.short(err.Error()), "absent: cannot read") {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestWarnings(t *testing.T) {
	h := newHome(t)
	s, warnings, err := h.load(`[core]
runtime = "docker"
max_iteratoins = 1
"\u001b[2J" = 1
[sandbox]
base_container_image = "x"
[condenser]
type = "amortized"
max_events = 50
[agent]
codeact_enable_jupyter = false
[agent.CodeActAgent]
enable_cmd = false
[agent.Other]
enable_think = false
[kubernetes]
namespace = "x"
`, "OHFW_MODEL=x")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "warnings", h.short(strings.Join(warnings, "\n")), `config.toml:4: unknown key core."\x1b[2J"
config.toml:3: unknown key core.max_iteratoins; did you mean core.max_iterations?
"OHFW_MODEL" is not a setting; did you mean OHFW_LLM_MODEL?
config.toml:8: condenser.type "amortized" is OpenHands'; using the nearest, "recent"
these OpenHands settings have no effect in ohfw: agent.Other, core.runtime, kubernetes, sandbox.base_container_image`)
	equal(t, "values", []any{s.Condenser.Type, s.Condenser.MaxSize, s.Agent.EnableJupyter, s.Agent.EnableCmd, s.Agent.EnableThink},
		[]any{CondenserRecent, 50, false, false, true})

	var many strings.Builder
	for i := range 500 {
		fmt.Fprintf(&many, "k%d = 1\n", i)
	}
	_, warnings, _ = h.load(many.String())
	equal(t, "bounded", warnings[maxWarnings:], []string{"and 470 more warnings about the settings"})
}

func TestPublishedOpenHandsFiles(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(testenv.Data(t), "config", "*.toml"))
	if len(files) == 0 {
		t.Fatal("no files")
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		h, text := newHome(t), string(data)
		if filepath.Base(file) == "megarepo.toml" {
			// OpenHands refuses this file too: it has made-up [sandbox] and [security] keys.
			h.refused(text, "config.toml:47: unknown key sandbox.container_image")
			text = regexp.MustCompile(`(?m)^(container_image|enable_networking|mount_workspace|restrict_file_operations|audit_logging) .*`).ReplaceAllString(text, "")
		}
		_, warnings, err := h.load(text)
		if err != nil || strings.HasPrefix(filepath.Base(file), "template") && len(warnings) != 1 {
			t.Errorf("%s: %v, %q", file, err, warnings)
		}
		if !strings.HasPrefix(filepath.Base(file), "template") {
			continue
		}
		// Each key that a template shows in a comment is known as well.
		var section string
		for _, m := range regexp.MustCompile(`(?m)^(?:(\[\w+\])|#(\w+ ?= ?(?:".*"|true|false|[\d.]+))$)`).FindAllStringSubmatch(text, -1) {
			if m[1] != "" {
				section = m[1]
				continue
			}
			_, warnings, err := h.load(section + "\n" + m[2])
			if said := fmt.Sprint(warnings, err); strings.Contains(said, "unknown key") && section != "[condenser]" {
				t.Errorf("%s: %s", file, said)
			}
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(openHandsStyle, `{"mcpServers":{"a":{"command":"${HOME}/x","args":["y"]}}}`, "OHFW_SANDBOX_READ=['a']")
	f.Add("[llm.a]\nseed=-1\n[agent]\nllm_config='a'\n[plugins.p]\nd=2020-01-01\n[mcp]\nsse_servers='http://h'", `{"mcpServers":{"a":null,"b":"http://h"}}`, "OHFW_SECRETS_A=b")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, file, servers, variable string) {
		if strings.Contains(strings.ToLower(file+variable), "config") || strings.HasPrefix(variable, "OHFW_HOME") {
			t.Skip("names a file outside the test")
		}
		h := &home{t: t, dir: dir}
		h.write("mcp.json", servers)
		s, _, err := h.load(file, variable)
		if fault, ok := errors.AsType[*Error](err); err != nil && (!ok || fault.Source == "") {
			t.Errorf("a fault without a place: %v", err)
		} else if err == nil && s.Validate() != nil {
			t.Errorf("loaded what is not valid: %v", s.Validate())
		}
	})
}
