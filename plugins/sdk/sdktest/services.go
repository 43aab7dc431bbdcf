package sdktest

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
)

// serve answers ask, which the plugin made during request.
func (h *Host) serve(ctx context.Context, request, ask wire.Message) ([]string, error) {
	op, args := ask[0], ask[1:]
	if request[wire.FieldSession] == "" && wire.NeedsSession(ask) {
		return nil, wire.NoSession(ask)
	}
	switch op {
	case wire.OpReadFile, wire.OpWriteFile, wire.OpReadDir:
		return files(request[wire.FieldWorkspace], op, args)
	case wire.OpHTTP:
		return h.fetch(ctx, ask)
	case wire.OpPublish:
		return h.publish(args[0])
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch op {
	case wire.OpLog:
		line := args[0] + ": " + args[1]
		for i := 2; i+1 < len(args); i += 2 {
			line += " " + args[i] + "=" + args[i+1]
		}
		h.logs = append(h.logs, line)
	case wire.OpProgress:
		h.progress = append(h.progress, args[0])
	case wire.OpSettings:
		return []string{string(object(h.Settings))}, nil
	case wire.OpSecret:
		if value, ok := h.Secrets[args[0]]; ok {
			return []string{value}, nil
		}
		return nil, core.Errorf(core.ErrDenied, "the test host has no secret %q; add it to Host.Secrets", args[0])
	case wire.OpReadLog:
		return h.readLog(number(args[0]), number(args[1]), args[2:])
	default:
		return h.store(op, args), nil
	}
	return nil, nil
}

func (h *Host) store(op string, args []string) []string {
	kv, key := h.KV, args[1]
	if args[0] == wire.ScopeShared {
		kv = h.SharedKV
	}
	switch op {
	case wire.OpGet:
		if value, ok := kv[key]; ok {
			return []string{value}
		}
	case wire.OpPut:
		kv[key] = args[2]
	case wire.OpDelete:
		delete(kv, key)
	case wire.OpKeys:
		return slices.DeleteFunc(slices.Sorted(maps.Keys(kv)), func(k string) bool { return !strings.HasPrefix(k, key) })
	}
	return nil
}

func (h *Host) readLog(from, limit int, kinds []string) (found []string, err error) {
	for id := max(from, 0); id < len(h.Events) && len(found) < limit; id++ {
		if event := h.Events[id]; len(kinds) == 0 || slices.Contains(kinds, event.Kind()) {
			event.ID = int64(id)
			text, err := event.MarshalJSON()
			if err != nil {
				return nil, err
			}
			found = append(found, string(text))
		}
	}
	return found, nil
}

func (h *Host) record(event core.Event) core.Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	event.ID, event.Time = int64(len(h.Events)), time.Now().UTC()
	h.Events = append(h.Events, event)
	return event
}

func (h *Host) publish(text string) ([]string, error) {
	event, err := wire.ParsePublished(text, cmp.Or(h.plugin.Name, "plugin"))
	if err != nil {
		return nil, err
	}
	event = h.record(event)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.published = append(h.published, event)
	return []string{strconv.FormatInt(event.ID, 10)}, nil
}

func (h *Host) fetch(ctx context.Context, ask wire.Message) ([]string, error) {
	if h.HTTP == nil {
		return nil, core.Errorf(core.ErrDenied, "the test host cannot reach %s; set Host.HTTP to answer in its place", ask[2])
	}
	request, err := http.NewRequestWithContext(ctx, ask[1], ask[2], strings.NewReader(ask[3]))
	if err != nil {
		return nil, err
	}
	for i := 4; i+1 < len(ask); i += 2 {
		request.Header.Add(ask[i], ask[i+1])
	}
	response := httptest.NewRecorder()
	h.HTTP.ServeHTTP(response, request)
	return wire.AppendHeader([]string{strconv.Itoa(response.Code), response.Body.String()}, response.Header()), nil
}

func files(workspace, op string, args []string) ([]string, error) {
	path := args[0]
	if filepath.IsAbs(path) {
		path, _ = filepath.Rel(workspace, path)
	}
	if path = filepath.Clean(path); !filepath.IsLocal(path) {
		return nil, core.Errorf(core.ErrDenied, "%q is outside the workspace", args[0])
	}
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	switch op {
	case wire.OpWriteFile:
		return nil, cmp.Or(root.MkdirAll(filepath.Dir(path), 0o777), root.WriteFile(path, []byte(args[1]), 0o666))
	case wire.OpReadDir:
		entries, err := fs.ReadDir(root.FS(), filepath.ToSlash(path))
		return wire.DirNames(entries), err
	}
	data, err := root.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return []string{string(data)}, err
}
