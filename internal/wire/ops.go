package wire

import (
	"strconv"
	"time"

	"github.com/ohfw/ohfw/core"
)

// Requests from the host. Each starts with four fields: the operation, the name
// of the kind, guard or subscriber, the session and the workspace; those that do
// not apply are empty. Below are the further fields, and those of the reply.
const (
	OpDescribe = "describe" // → Description as JSON
	OpStart    = "start"
	OpClose    = "close"
	OpEnd      = "end"    // the session is closing
	OpHandle   = "handle" // id, kind, source, agent, timeout in ms, args → content, extras, images...
	OpGuard    = "guard"  // as OpHandle → decision, reason, args
	OpTools    = "tools"  // → a JSON array of core.Tool
	OpEvents   = "events" // events as JSON... → how many were handled, why the next one failed
)

// The positions of the fields that start every request from the host.
const (
	FieldOp = iota
	FieldName
	FieldSession
	FieldWorkspace
	HeaderLen
)

// Requests from the guest: the operation, then these fields, and those of the
// reply. A scope is "session" or "shared". Paths are relative to the workspace.
const (
	OpLog       = "log"        // level ("debug", "info", "warn", "error"), message, then names and values...
	OpProgress  = "progress"   // text
	OpSettings  = "settings"   // → a JSON object
	OpSecret    = "secret"     // name → value
	OpGet       = "kv_get"     // scope, key → the value, or no field
	OpPut       = "kv_put"     // scope, key, value
	OpDelete    = "kv_delete"  // scope, key
	OpKeys      = "kv_keys"    // scope, prefix → keys...
	OpReadFile  = "read_file"  // path → the data, or no field if there is no such file
	OpWriteFile = "write_file" // path, data
	OpReadDir   = "read_dir"   // path → names..., those of folders ending in "/"
	OpHTTP      = "http"       // method, URL, body, then header names and values... → status, body, the same...
	OpReadLog   = "read_log"   // first id, most events, kinds... → events as JSON...
	OpPublish   = "publish"    // an event as JSON → its id
)

// The scopes of the key-value store.
const (
	ScopeSession = "session"
	ScopeShared  = "shared"
)

// Description lists a plugin's roles.
type Description struct {
	API         int       `json:"api"`
	Handlers    []Handler `json:"handlers,omitempty"`
	Guards      []Role    `json:"guards,omitempty"`
	Subscribers []Role    `json:"subscribers,omitempty"`
}

// Handler describes a handler. ListsTools says that it answers OpTools.
type Handler struct {
	core.Spec
	ListsTools bool `json:"lists_tools,omitempty"`
	// DefaultTimeout counts only for a plugin that may have Spec.OwnTimeout.
	DefaultTimeout time.Duration `json:"default_timeout_ns,omitempty"`
}

// Role describes a guard or subscriber. No kinds means every kind.
type Role struct {
	Name     string   `json:"name"`
	Kinds    []string `json:"kinds,omitempty"`
	Priority int      `json:"priority,omitempty"`
}

// Request returns a request from the host that has only the leading fields.
func Request(op, name, session, workspace string) Message {
	return Message{op, name, session, workspace}
}

// CallRequest returns an OpHandle or OpGuard request.
func CallRequest(op, name string, c *core.Call) Message {
	args := string(c.Args)
	if args == "" {
		args = "{}"
	}
	return Message{
		op, name, c.Session, c.Workspace, strconv.FormatInt(c.ID, 10), c.Kind,
		string(c.Source), c.Agent, strconv.FormatInt(c.Timeout.Milliseconds(), 10), args,
	}
}

// ParseCall reads what [Request] or [CallRequest] wrote.
func ParseCall(m Message) core.Call {
	c := core.Call{Session: Field(m, FieldSession), Workspace: Field(m, FieldWorkspace), ID: core.NoID}
	if op := Field(m, FieldOp); (op == OpHandle || op == OpGuard) && len(m) >= HeaderLen+6 {
		m = m[HeaderLen:]
		c.ID, _ = strconv.ParseInt(m[0], 10, 64)
		ms, _ := strconv.ParseInt(m[4], 10, 64)
		c.Kind, c.Source, c.Agent, c.Args = m[1], core.Source(m[2]), m[3], core.Object(m[5])
		c.Timeout = time.Duration(ms) * time.Millisecond
	}
	return c
}

// ResultReply returns the reply to OpHandle.
func ResultReply(r core.Result) Message {
	m := OK(r.Content, string(r.Extras))
	for _, image := range r.Images {
		m = append(m, string(image))
	}
	return m
}

// ParseResult reads the fields of a successful reply to OpHandle.
func ParseResult(fields Message) core.Result {
	r := core.Result{Content: Field(fields, 0), Extras: core.Object(Field(fields, 1))}
	for _, image := range fields[min(2, len(fields)):] {
		r.Images = append(r.Images, []byte(image))
	}
	return r
}

// AppendHeader appends HTTP headers to m as names and values.
func AppendHeader(m Message, header map[string][]string) Message {
	for name, values := range header {
		for _, value := range values {
			m = append(m, name, value)
		}
	}
	return m
}

// ParseHeader reads the HTTP headers that start at m[from].
func ParseHeader(m Message, from int) map[string][]string {
	header := map[string][]string{}
	for i := from; i+1 < len(m); i += 2 {
		header[m[i]] = append(header[m[i]], m[i+1])
	}
	return header
}
