package sdk

import (
	"context"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
)

// Host is the host's services, the same in every runtime. It works until the
// call that it came with ends. A service that the plugin was not granted fails
// with [core.ErrDenied] and names the missing permission.
type Host struct {
	ctx      context.Context
	services wire.Services
}

func (h Host) ask(request ...string) (wire.Message, error) {
	if h.services == nil {
		return nil, core.Errorf(core.ErrDenied, "this call has no host; in tests, use package sdktest")
	}
	if size := wire.Size(request); size > wire.MaxFrame {
		return nil, core.Errorf(core.ErrTooLarge, "%s: %d bytes is over the limit of 16 MiB for one request", request[0], size)
	}
	return wire.Open(h.services(h.ctx, request))
}

func (h Host) tell(request ...string) error {
	_, err := h.ask(request...)
	return err
}

// Level is the importance of a log line.
type Level string

// The levels of [Host.Log].
const (
	LevelDebug Level = "debug"
	LevelInfo  Level = "info"
	LevelWarn  Level = "warn"
	LevelError Level = "error"
)

// Log writes a line to the host's log. attrs alternate names and values.
func (h Host) Log(level Level, message string, attrs ...any) {
	request := []string{wire.OpLog, string(level), message}
	for _, attr := range attrs {
		request = append(request, fmt.Sprint(attr))
	}
	_ = h.tell(request...)
}

// Progress shows text to whoever is watching the running action. It is not logged.
func (h Host) Progress(text string) { _ = h.tell(wire.OpProgress, text) }

// Settings decodes the plugin's table in the host's settings, [plugins.NAME],
// into v as JSON. Fields that the table lacks keep their values.
func (h Host) Settings(v any) error {
	reply, err := h.ask(wire.OpSettings)
	if err != nil {
		return err
	}
	if err := core.Object(wire.Field(reply, 0)).Decode(v); err != nil {
		return fmt.Errorf("the plugin's settings: %w", err)
	}
	return nil
}

// Secret returns an entry of [secrets]. It needs the secrets permission for that name.
func (h Host) Secret(name string) (string, error) {
	reply, err := h.ask(wire.OpSecret, name)
	return wire.Field(reply, 0), err
}

// ReadFile returns a workspace file. It needs the read permission for the path.
// The error for a missing file is [fs.ErrNotExist].
func (h Host) ReadFile(path string) ([]byte, error) {
	reply, err := h.ask(wire.OpReadFile, path)
	if err != nil {
		return nil, err
	}
	if len(reply) == 0 {
		return nil, &fs.PathError{Op: "read", Path: path, Err: fs.ErrNotExist}
	}
	return []byte(reply[0]), nil
}

// WriteFile replaces a workspace file, making its folders. It needs the write
// permission for the path.
func (h Host) WriteFile(path string, data []byte) error {
	return h.tell(wire.OpWriteFile, path, string(data))
}

// ReadDir lists a workspace folder in order; names of folders end in "/".
// It needs the read permission for the path.
func (h Host) ReadDir(path string) ([]string, error) { return h.ask(wire.OpReadDir, path) }

// Events returns up to limit of the session's events, starting at the id from,
// of the given kinds or else of all. It returns fewer if they are large, and none
// at the end of the log. It needs the events permission.
func (h Host) Events(from int64, limit int, kinds ...string) ([]Event, error) {
	reply, err := h.ask(append([]string{wire.OpReadLog, strconv.FormatInt(from, 10), strconv.Itoa(limit)}, kinds...)...)
	events := make([]Event, len(reply))
	for i := 0; i < len(reply) && err == nil; i++ {
		events[i], err = core.ParseEvent(reply[i])
	}
	return events, err
}

// Publish appends an event to the session and returns its id. It needs the
// publish permission for the kind. An action passes the guards and runs later:
// Publish does not wait for its answer.
func (h Host) Publish(event Event) (int64, error) {
	text, err := event.MarshalJSON()
	if err != nil {
		return 0, err
	}
	reply, err := h.ask(wire.OpPublish, string(text))
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(wire.Field(reply, 0), 10, 64)
}

// HTTPRequest is an HTTP request. Package sdkhttp serves clients written for net/http.
type HTTPRequest struct {
	Method string // GET by default
	URL    string
	Header map[string][]string
	Body   []byte
}

// HTTPResponse is a whole HTTP response.
type HTTPResponse struct {
	Status int
	Header map[string][]string
	Body   []byte
}

// HTTP sends a request and follows redirects. It needs the http permission for
// every host on the way.
func (h Host) HTTP(r HTTPRequest) (HTTPResponse, error) {
	request := []string{wire.OpHTTP, r.Method, r.URL, string(r.Body)}
	reply, err := h.ask(wire.AppendHeader(request, r.Header)...)
	if err != nil {
		return HTTPResponse{}, err
	}
	status, err := strconv.Atoi(wire.Field(reply, 0))
	return HTTPResponse{Status: status, Body: []byte(wire.Field(reply, 1)), Header: wire.ParseHeader(reply, 2)}, err
}

// KV is a plugin's durable key-value store, under a quota.
type KV struct {
	host  Host
	scope string
}

// KV returns the plugin's store for this session.
func (h Host) KV() KV { return KV{h, wire.ScopeSession} }

// SharedKV returns the plugin's store for all sessions. It needs the shared_kv permission.
func (h Host) SharedKV() KV { return KV{h, wire.ScopeShared} }

// Get returns a key's value and whether it has one.
func (kv KV) Get(key string) (value []byte, found bool, err error) {
	reply, err := kv.host.ask(wire.OpGet, kv.scope, key)
	return []byte(wire.Field(reply, 0)), len(reply) > 0, err
}

// Put sets a key's value.
func (kv KV) Put(key string, value []byte) error {
	return kv.host.tell(wire.OpPut, kv.scope, key, string(value))
}

// Delete removes a key, if it is there.
func (kv KV) Delete(key string) error { return kv.host.tell(wire.OpDelete, kv.scope, key) }

// Keys lists the keys that start with prefix, in order.
func (kv KV) Keys(prefix string) ([]string, error) { return kv.host.ask(wire.OpKeys, kv.scope, prefix) }
