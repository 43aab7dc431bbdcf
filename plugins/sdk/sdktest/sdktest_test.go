package sdktest_test

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
	"github.com/ohfw/ohfw/plugins/testdata/probe"
)

func TestServices(t *testing.T) {
	h := sdktest.New(t, probe.Plugin())
	h.Settings, h.Secrets["TOKEN"] = `{"text":"set"}`, "abc"
	h.HTTP = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Reply", r.Header.Get("X-Probe"))
		_, _ = io.Copy(w, r.Body)
	})
	for _, step := range []struct {
		args probe.Args
		want string
		err  error
	}{
		{probe.Args{Do: "settings"}, "set", nil},
		{probe.Args{Do: "secret", Name: "TOKEN"}, "3", nil},
		{probe.Args{Do: "secret", Name: "OTHER"}, "", core.ErrDenied},
		{probe.Args{Do: "put", Name: "a", Value: "1"}, "", nil},
		{probe.Args{Do: "get", Name: "a"}, "1 true", nil},
		{probe.Args{Do: "shared-get", Name: "a"}, " false", nil},
		{probe.Args{Do: "keys"}, "a", nil},
		{probe.Args{Do: "delete", Name: "a"}, "", nil},
		{probe.Args{Do: "keys"}, "", nil},
		{probe.Args{Do: "write", Name: "d/f", Value: "x"}, "", nil},
		{probe.Args{Do: "read", Name: "d/f"}, "X", nil},
		{probe.Args{Do: "read", Name: "../f"}, "", core.ErrDenied},
		{probe.Args{Do: "list", Name: "."}, "d/", nil},
		{probe.Args{Do: "http", Name: "https://plugin.test", Value: "b"}, "200 [hello] b", nil},
		{probe.Args{Do: "publish", Value: `{"observation":"seen"}`}, "0", nil},
		{probe.Args{Do: "publish", Value: `{"action":"message"}`}, "", core.ErrDenied},
		{probe.Args{Do: "events"}, "0:seen ", nil},
		{probe.Args{Do: "log", Name: "a"}, "", nil},
		{probe.Args{Do: "progress", Name: "a", Value: "b"}, "", nil},
		{probe.Args{Do: "keep-host"}, "", nil},
		{probe.Args{Do: "use-kept-host"}, "", core.ErrDenied},
		{probe.Args{Do: "panic"}, "", core.ErrPluginCrashed},
	} {
		if got, err := h.Handle("probe", step.args); got.Content != step.want || !errors.Is(err, step.err) {
			t.Errorf("%+v: got %q, %v", step.args, got.Content, err)
		}
	}
	if !slices.Equal(h.Logs(), []string{"warn: a plugin=a"}) || !slices.Equal(h.Progress(), []string{"a", "b"}) {
		t.Errorf("logs %q, progress %q", h.Logs(), h.Progress())
	}
}

func TestRoles(t *testing.T) {
	h := sdktest.New(t, probe.Plugin())
	for _, args := range []string{`{}`, `{"text":1}`, `[]`} {
		if _, err := h.Handle("echo", args); !errors.Is(err, core.ErrInvalidArguments) {
			t.Errorf("%s: got %v", args, err)
		}
	}
	if _, err := h.Handle("absent", nil); !errors.Is(err, core.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
	for kind, want := range map[string]core.Decision{"guarded": core.Deny, "other": core.Allow} {
		if verdict, err := h.Guard("gate", kind, `{"text":"deny"}`); err != nil || verdict.Decision != want {
			t.Errorf("%s: got %v, %v", kind, verdict, err)
		}
	}
	err := h.Deliver("notes", core.NewObservation("other", "", nil), core.NewObservation("note", "a", nil), core.NewObservation("note", "fail", nil))
	if seen := h.Published(); err == nil || len(seen) != 1 || seen[0].About != core.RefTo(1) {
		t.Errorf("got %v, and %+v", err, seen)
	}
	if tools, err := h.Tools("listed"); err != nil || tools[0].Name != "tool_of_test" {
		t.Errorf("got %v, %v", tools, err)
	}
}
