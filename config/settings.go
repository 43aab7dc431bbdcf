// Package config holds ohfw's settings.
//
// [Default] is the starting point for a program that embeds ohfw, and touches
// neither files nor the environment. [Load] is what the ohfw command does: it
// lays the settings file, the environment and flags over the defaults, in that
// order. Keys keep OpenHands' names where it has them; docs/settings.md lists them.
package config

import (
	"slices"
	"time"

	"github.com/ohfw/ohfw/llm"
)

// Settings has one field for each table of the settings file. Start from
// [Default] or [Load]: the zero value is not valid. After Load, every path is
// absolute, except the bare name of a program that is to be found on PATH.
type Settings struct {
	// Home is OHFW_HOME. It may not exist yet, and is to be created with mode
	// 0700. When it is empty, nothing is read from or kept in any home.
	Home string `koanf:"-"`
	// File is the settings file that was read, if any.
	File string `koanf:"-"`

	Core        Core        `koanf:"core"`
	EventStream EventStream `koanf:"event_stream"`
	// LLM is the agent's model: [llm], under the table that Agent.LLMConfig picks.
	LLM       llm.Config `koanf:"llm"`
	Agent     Agent      `koanf:"agent"`
	Condenser Condenser  `koanf:"condenser"`
	Sandbox   Sandbox    `koanf:"sandbox"`
	Security  Security   `koanf:"security"`
	MCP       MCP        `koanf:"-"`
	Browser   Program    `koanf:"browser"`
	Python    Program    `koanf:"python"`
	Server    Server     `koanf:"server"`
	NATS      NATS       `koanf:"nats"`
	// Secrets maps a name to a value of at least 12 characters.
	Secrets map[string]string `koanf:"secrets"`
	// Plugins holds each plugin's own table, as written. It can be encoded as JSON.
	Plugins map[string]map[string]any `koanf:"plugins"`

	// These hold the credentials and token files that Load met, whether or not they are in use.
	seen, authFiles []string
}

// The values of Core.FileStore.
const (
	StoreLocal  = "local"
	StoreMemory = "memory"
	StoreNATS   = "nats"
)

// Core is the [core] table.
type Core struct {
	FileStore     string `koanf:"file_store"`
	FileStorePath string `koanf:"file_store_path"`
	// Sync makes the log reach the disk before an action runs.
	Sync bool `koanf:"sync"`
	// SaveTrajectoryPath is a file or a folder. Empty saves nothing.
	SaveTrajectoryPath string `koanf:"save_trajectory_path"`
	// WorkspaceBase is the workspace. Empty means the working directory.
	WorkspaceBase string `koanf:"workspace_base"`
	MaxIterations int    `koanf:"max_iterations"`
	// MaxBudgetPerTask is in US dollars. Zero sets no limit.
	MaxBudgetPerTask float64 `koanf:"max_budget_per_task"`
	// MaxTokensPerTask of zero sets no limit.
	MaxTokensPerTask int64 `koanf:"max_tokens_per_task"`
	// MaxDelegateDepth of zero forbids delegation.
	MaxDelegateDepth int  `koanf:"max_delegate_depth"`
	EnableBrowser    bool `koanf:"enable_browser"`
	Debug            bool `koanf:"debug"`
}

// The built-in subscribers that EventStream.Subscribers can attach.
const (
	SubscriberAgent   = "agent_controller"
	SubscriberRuntime = "runtime"
	SubscriberMemory  = "memory"
)

// EventStream is the [event_stream] table.
type EventStream struct {
	Subscribers []string `koanf:"subscribers"`
	// QueueTimeout is OpenHands' polling interval. Nothing polls, so any value is met.
	QueueTimeout time.Duration `koanf:"queue_timeout"`
	// ShutdownTimeout bounds the wait for subscribers at close.
	ShutdownTimeout time.Duration `koanf:"shutdown_timeout"`
}

// Has reports whether the named built-in subscriber is to be attached.
func (e EventStream) Has(subscriber string) bool { return slices.Contains(e.Subscribers, subscriber) }

// Agent is the [agent] table.
type Agent struct {
	// LLMConfig names the [llm.NAME] table that Load put in Settings.LLM.
	LLMConfig string `koanf:"llm_config"`

	// These choose the tools that the model is offered.
	EnableCmd                 bool `koanf:"enable_cmd"`
	EnableEditor              bool `koanf:"enable_editor"`
	EnableJupyter             bool `koanf:"enable_jupyter"`
	EnableBrowsing            bool `koanf:"enable_browsing"`
	EnableThink               bool `koanf:"enable_think"`
	EnableFinish              bool `koanf:"enable_finish"`
	EnableMCP                 bool `koanf:"enable_mcp"`
	EnablePlanMode            bool `koanf:"enable_plan_mode"`
	EnableCondensationRequest bool `koanf:"enable_condensation_request"`

	// EnablePromptExtensions adds workspace context, microagents and skills to the prompt.
	EnablePromptExtensions bool `koanf:"enable_prompt_extensions"`
	// EnableHistoryTruncation condenses when the model's context overflows.
	EnableHistoryTruncation bool     `koanf:"enable_history_truncation"`
	EnableStuckDetection    bool     `koanf:"enable_stuck_detection"`
	DisabledMicroagents     []string `koanf:"disabled_microagents"`
}

// The values of Condenser.Type.
const (
	CondenserNoop   = "noop"
	CondenserRecent = "recent"
	CondenserLLM    = "llm"
)

// Condenser is the [condenser] table.
type Condenser struct {
	Type string `koanf:"type"`
	// MaxSize is the number of events in the model's view above which it is condensed.
	MaxSize int `koanf:"max_size"`
	// KeepFirst is the number of opening events that are never forgotten.
	KeepFirst int `koanf:"keep_first"`
	// MaxEventLength is the number of characters of each event that the summariser sees.
	MaxEventLength int `koanf:"max_event_length"`
	// LLMConfig names the [llm.NAME] table that Load put in LLM.
	LLMConfig string `koanf:"llm_config"`
	// LLM is the model that writes summaries. Nil means the agent's.
	LLM *llm.Config `koanf:"-"`
}

// Sandbox is the [sandbox] table.
type Sandbox struct {
	Enabled bool `koanf:"enabled"`
	// Timeout is the time that a command gets when its action names none.
	Timeout time.Duration `koanf:"timeout"`
	// Read and Write are paths that commands may use beside the usual ones.
	Read  []string `koanf:"read"`
	Write []string `koanf:"write"`
	// Network is true, false or [NetworkAsk].
	Network any `koanf:"network"`
	// Hosts are open to commands under [NetworkAsk].
	Hosts []string `koanf:"hosts"`
	// Namespaces can be turned off, which leaves Landlock and seccomp.
	Namespaces bool `koanf:"namespaces"`
	// MaxProcesses bounds the processes and threads of a session.
	MaxProcesses int `koanf:"max_processes"`
	// MaxMemory bounds the bytes of data of each process that a command starts. Zero is no limit.
	MaxMemory int64 `koanf:"max_memory"`
	// MaxPrograms bounds the shells and other programs that the host runs at once.
	MaxPrograms int `koanf:"max_programs"`
	// UnixSockets lets commands make Unix sockets where the kernel cannot confine them.
	UnixSockets bool `koanf:"unix_sockets"`
	// Env names variables of the host that commands inherit.
	Env []string `koanf:"env"`
	// RuntimeStartupEnvVars are variables that are set for commands.
	RuntimeStartupEnvVars map[string]string `koanf:"runtime_startup_env_vars"`
	// Secrets names entries of Settings.Secrets that shell commands get as variables.
	Secrets []string `koanf:"secrets"`
}

// NetworkAsk is the value of [Sandbox.Network] that keeps each host closed until the user allows it.
const NetworkAsk = "ask"

// Security is the [security] table.
type Security struct {
	// ConfirmationMode holds actions until the user approves them.
	ConfirmationMode bool `koanf:"confirmation_mode"`
}

// Program is the [browser] or the [python] table.
type Program struct {
	// Path is the program, or its name on PATH. Empty looks for the usual names.
	Path string `koanf:"path"`
}

// MCP is the [mcp] table.
type MCP struct {
	// ConfigFile is the mcpServers JSON file that was read, if any.
	ConfigFile string
	// Servers are those of the table and then those of the file. Names are unique.
	Servers []MCPServer
}

// The values of MCPServer.Transport.
const (
	TransportStdio = "stdio"
	TransportHTTP  = "http" // streamable HTTP
	TransportSSE   = "sse"
)

// MCPServer says how to reach one MCP server.
type MCPServer struct {
	Name      string
	Transport string
	// Timeout bounds one tool call.
	Timeout time.Duration
	// AcceptDefaults lets the server ask for input, and answers each form with its own defaults.
	AcceptDefaults bool

	// These are for TransportStdio. An empty Dir means a folder of the server's own.
	Command string
	Args    []string
	Env     map[string]string
	Dir     string
	// NoSandbox, set by "sandbox = false", runs the command unconfined.
	NoSandbox bool

	// These are for the other transports. An api_key is in Headers, as a bearer token.
	URL     string
	Headers map[string]string
	OAuth   MCPOAuth
}

// Server is the [server] table, for the HTTP API.
type Server struct {
	Address string `koanf:"address"`
	// Token is what clients must present. When it is empty, the server makes one.
	Token string `koanf:"token"`
	// AllowedHosts are the names, beside loopback's, that requests may address.
	AllowedHosts []string `koanf:"allowed_hosts"`
}

// NATS is the [nats] table, for StoreNATS.
type NATS struct {
	// URL names one server, or several with commas between them.
	URL             string `koanf:"url"`
	CredentialsFile string `koanf:"credentials_file"`
	NKeyFile        string `koanf:"nkey_file"`
	Token           string `koanf:"token"`
	User            string `koanf:"user"`
	Password        string `koanf:"password"`
	// TokenFile is the file from which [Load] read Token.
	TokenFile string `koanf:"token_file"`
	// TLSCA, TLSCert and TLSKey are PEM files.
	TLSCA    string `koanf:"tls_ca"`
	TLSCert  string `koanf:"tls_cert"`
	TLSKey   string `koanf:"tls_key"`
	Replicas int    `koanf:"replicas"`
	// Prefix starts the name of every stream, bucket and subject.
	Prefix string `koanf:"prefix"`
	// LeaseTimeout is how long a silent owner keeps a session.
	LeaseTimeout time.Duration `koanf:"lease_timeout"`
	// OutageTimeout is how long a session waits for NATS to come back.
	OutageTimeout time.Duration `koanf:"outage_timeout"`
}

// Default returns settings that read and keep nothing outside the workspace:
// there is no Home, events stay in memory, and no model is chosen.
func Default() Settings {
	return Settings{
		Core: Core{FileStore: StoreMemory, Sync: true, MaxIterations: 500, MaxDelegateDepth: 3, EnableBrowser: true},
		EventStream: EventStream{
			Subscribers:     []string{SubscriberAgent, SubscriberRuntime, SubscriberMemory},
			QueueTimeout:    100 * time.Millisecond,
			ShutdownTimeout: 5 * time.Second,
		},
		Agent: Agent{
			EnableCmd: true, EnableEditor: true, EnableJupyter: true, EnableBrowsing: true,
			EnableThink: true, EnableFinish: true, EnableMCP: true, EnablePlanMode: true,
			EnablePromptExtensions: true, EnableHistoryTruncation: true, EnableStuckDetection: true,
		},
		Condenser: Condenser{Type: CondenserLLM, MaxSize: 240, KeepFirst: 1, MaxEventLength: 10_000},
		Sandbox:   Sandbox{Enabled: true, Timeout: 120 * time.Second, Network: NetworkAsk, Namespaces: true, MaxProcesses: 4096, MaxPrograms: 512},
		Server:    Server{Address: "127.0.0.1:8420"},
		NATS:      NATS{Replicas: 1, Prefix: "ohfw", LeaseTimeout: 10 * time.Second, OutageTimeout: time.Minute},
	}
}
