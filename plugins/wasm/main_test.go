package wasm_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/guesttest"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/wasm"
)

// The modules built from testdata.
var sdkGuest, api1Guest string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "guests")
	sdkGuest, api1Guest = filepath.Join(dir, "guest.wasm"), filepath.Join(dir, "api1.wasm")
	if err == nil {
		err = errors.Join(guesttest.BuildGo("testdata/guest", sdkGuest), guesttest.BuildGo("testdata/api1", api1Guest))
	}
	if err == nil {
		precompile := exec.Command("go", "run", "-race=false", "./internal/precompile", sdkGuest, api1Guest)
		precompile.Stderr = os.Stderr
		err = precompile.Run()
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		os.RemoveAll(dir)
		os.Exit(code)
	}))
}

// open returns a guest that is closed with the test. By default it is testdata/guest.
func open(t testing.TB, cfg wasm.Config) *wasm.Guest {
	cfg.Name = "sample"
	if cfg.Path == "" {
		cfg.Path, cfg.CacheDir = sdkGuest, testenv.CacheDir()
	}
	g := wasm.New(cfg)
	t.Cleanup(func() {
		if err := g.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return g
}

func request(session, what, text string) wire.Message {
	args := core.Object(`{"do":"` + what + `","text":"` + text + `"}`)
	return wire.CallRequest(wire.OpHandle, "do", &core.Call{Session: session, Kind: "do", Args: args})
}

// content returns the first field of a reply, or the error that took its place.
func content(reply wire.Message, err error) (string, error) {
	if err == nil {
		reply, err = wire.Open(reply)
	}
	return wire.Field(reply, 0), err
}

func do(t testing.TB, g *wasm.Guest, session, what, text string) string {
	t.Helper()
	answer, err := content(g.Call(t.Context(), request(session, what, text), nil))
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
	return answer
}

func wantError(t testing.TB, err error, id core.ErrorID, parts ...string) {
	t.Helper()
	if err == nil || core.IDOf(err) != id {
		t.Fatalf("got %v, want %s", err, id)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error lacks %q: %v", part, err)
		}
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// output collects what guests print.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// held is a call that is blocked in a host service until release is called or its context ends.
type held struct {
	entered, released chan struct{}
	result            chan error
}

func hold(ctx context.Context, g *wasm.Guest, request wire.Message) *held {
	h := &held{make(chan struct{}), make(chan struct{}), make(chan error, 1)}
	go func() {
		_, err := content(g.Call(ctx, request, func(ctx context.Context, _ wire.Message) wire.Message {
			close(h.entered)
			select {
			case <-h.released:
			case <-ctx.Done():
			}
			return wire.OK()
		}))
		h.result <- err
	}()
	return h
}

func (h *held) release() error {
	close(h.released)
	return <-h.result
}

func (h *held) hasEntered() bool {
	select {
	case <-h.entered:
		return true
	default:
		return false
	}
}
