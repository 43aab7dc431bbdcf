package wasm_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/wasm"
)

var soak = flag.Int("soak", 20_000, "how many calls must leave memory flat")

// secret is longer than any quotation of a guest's output.
var secret = strings.Repeat("s3cret", 2000)

// TestGoGuest shares one loaded module among its cases, each in a session of its own.
func TestGoGuest(t *testing.T) {
	g := open(t, wasm.Config{Env: []string{"GRANTED=a=b"}, Timeout: 5 * time.Minute, Hide: strings.NewReplacer(secret, "***").Replace})
	for name, test := range map[string]func(*testing.T, *wasm.Guest){
		"sessions": testSessions, "sandbox": testSandbox, "clock and randomness": testClock, "crashes": testCrashes,
		"deadlines": testDeadlines, "large payloads": testLargePayloads, "crosstalk": testCrosstalk, "soak": testSoak,
	} {
		t.Run(name, func(t *testing.T) { test(t, g) })
	}
}

func testSessions(t *testing.T, g *wasm.Guest) {
	got := do(t, g, "a", "count", "") + do(t, g, "a", "count", "") + do(t, g, "b", "count", "")
	_, err := content(g.Call(t.Context(), request("a", "fail", ""), nil))
	wantError(t, err, core.ErrHandlerFailed, "out of luck")
	got += do(t, g, "a", "count", "")
	g.EndSession(t.Context(), "a")
	if got += do(t, g, "a", "count", "") + do(t, g, "b", "count", ""); got != "121412" {
		t.Errorf("the instances counted %s", got)
	}
}

func testSandbox(t *testing.T, g *wasm.Guest) {
	t.Setenv("CANARY", "host only")
	canary := filepath.ToSlash(filepath.Join(t.TempDir(), "canary"))
	if err := os.WriteFile(canary, []byte("intact"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := do(t, g, t.Name(), "world", canary); got != "[GRANTED=a=b] true true true true 0" {
		t.Errorf("the guest saw %s", got)
	}
	if data, _ := os.ReadFile(canary); string(data) != "intact" {
		t.Error("the guest changed the file")
	}
	_, err := content(g.Call(t.Context(), request(t.Name(), "read", canary), func(context.Context, wire.Message) wire.Message {
		return wire.Fail(core.Errorf(core.ErrDenied, "needs the read permission"))
	}))
	wantError(t, err, core.ErrDenied, "read permission")

	do(t, g, t.Name(), "keep the host", "")
	_, err = content(g.Call(t.Context(), request(t.Name(), "use the kept host", ""), nil))
	wantError(t, err, core.ErrDenied, "the call has ended")
}

func testClock(t *testing.T, g *wasm.Guest) {
	ids := map[string]bool{}
	for _, session := range []string{"clock-1", "clock-2"} {
		before := time.Now().UnixMilli()
		do(t, g, session, "sleep", "20ms")
		text, id, _ := strings.Cut(do(t, g, session, "now", ""), " ")
		if now, _ := strconv.ParseInt(text, 10, 64); now < before+20 || now > time.Now().UnixMilli() {
			t.Errorf("the guest's time is %d, having slept 20 ms from %d", now, before)
		}
		ids[id] = true
	}
	if len(ids) != 2 {
		t.Errorf("both instances made the id %v", ids)
	}
}

func testCrashes(t *testing.T, g *wasm.Guest) {
	for what, parts := range map[string][]string{
		"panic":           {"lost in the deep", "main.descend", "main.go:"},
		"panic elsewhere": {`plugin "sample"`, "panic: lost in the deep", "main.descend", "main.go:"},
		"exit":            {`plugin "sample"`, "exit status 0", "*** giving up"},
		"allocate":        {`plugin "sample"`, "128 MiB", "[limits] memory"},
		"recurse":         {`plugin "sample"`, "[limits] memory"},
	} {
		_, err := content(g.Call(t.Context(), request(t.Name(), what, secret), nil))
		wantError(t, err, core.ErrPluginCrashed, parts...)
		if len(err.Error()) > 10_000 {
			t.Errorf("%s: the error is %d bytes", what, len(err.Error()))
		}
		if got := do(t, g, t.Name(), "count", ""); got != "1" {
			t.Errorf("%s: the instance was kept for call %s", what, got)
		}
	}
}

func testDeadlines(t *testing.T, g *wasm.Guest) {
	for _, what := range []string{"spin", "sleep", "flood"} {
		do(t, g, t.Name(), "count", "")
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := g.Call(ctx, request(t.Name(), what, "1h"), nil)
		cancel()
		wantError(t, err, core.ErrTimeout, `plugin "sample"`, "deadline exceeded")
	}

	// The collector must be able to stop the world while a guest spins.
	cause := errors.New("the user left")
	ctx, cancel := context.WithCancelCause(t.Context())
	h := hold(ctx, g, request(t.Name(), "spin", ""))
	<-h.entered
	close(h.released)
	for range 3 {
		runtime.GC()
	}
	if cancel(cause); !errors.Is(<-h.result, cause) {
		t.Error("the error does not wrap the cause")
	}
	if got := do(t, g, t.Name(), "count", ""); got != "1" {
		t.Errorf("the instance was kept for call %s", got)
	}
}

func testLargePayloads(t *testing.T, g *wasm.Guest) {
	text := strings.Repeat("0123456789abcde", 1<<20)
	for range 2 {
		if do(t, g, t.Name(), "echo", text) != text {
			t.Fatal("the text came back changed")
		}
	}
	// The same through a host service, in both directions.
	var sent string
	services := func(_ context.Context, m wire.Message) wire.Message {
		if m[0] == wire.OpProgress {
			sent = m[1]
			return wire.OK()
		}
		return wire.OK(strings.Repeat(text, len(m[1])))
	}
	for _, r := range []wire.Message{request(t.Name(), "progress", text), request(t.Name(), "read", "1")} {
		if got, err := content(g.Call(t.Context(), r, services)); err != nil || got != text || sent != text {
			t.Fatalf("got %d bytes, sent %d: %v", len(got), len(sent), err)
		}
	}
	_, err := content(g.Call(t.Context(), request(t.Name(), "read", "22"), services))
	wantError(t, err, core.ErrTooLarge, "16 MiB")
	_, err = g.Call(t.Context(), request(t.Name(), "echo", text+text), nil)
	wantError(t, err, core.ErrTooLarge, "16 MiB")
}

func testCrosstalk(t *testing.T, g *wasm.Guest) {
	var wg sync.WaitGroup
	for caller := range 12 {
		wg.Go(func() {
			for i := range 50 {
				text, heard := fmt.Sprint(caller, "/", i), ""
				got, err := content(g.Call(t.Context(), request(fmt.Sprint("talk-", caller%3), "progress", text), func(_ context.Context, m wire.Message) wire.Message {
					heard += m[1]
					runtime.Gosched()
					return wire.OK()
				}))
				if err != nil || got != text || heard != text {
					t.Errorf("sent %s, got %q, heard %q: %v", text, got, heard, err)
				}
			}
		})
	}
	wg.Wait()
}

func testSoak(t *testing.T, g *wasm.Guest) {
	text := strings.Repeat("x", 512)
	after := func(calls int) (guest, host int) {
		for range calls {
			do(t, g, "soak", "echo", text)
		}
		guest, _ = strconv.Atoi(do(t, g, "soak", "heap", ""))
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return guest, int(stats.HeapAlloc)
	}
	guest1, host1 := after(5000)
	guest2, host2 := after(*soak)
	t.Logf("over %d calls the guest went from %d to %d bytes, and the host from %d to %d", *soak, guest1, guest2, host1, host2)
	if guest2-guest1 > 8<<20 || host2-host1 > 1<<20 {
		t.Error("memory grew")
	}
}

func TestLifecycle(t *testing.T) {
	var out output
	pool := wasm.NewPool(wasm.PoolConfig{})
	g := open(t, wasm.Config{Env: []string{"TRACE=1", "START=ask"}, Output: &out, Pool: pool})

	description, err := content(g.Call(t.Context(), wire.Request(wire.OpDescribe, "", "", ""), nil))
	if err != nil || !strings.Contains(description, `"kind":"do"`) || out.String() != "" {
		t.Fatalf("described as %s, printing %q: %v", description, out.String(), err)
	}
	_, err = content(g.Call(t.Context(), request("s", "echo", ""), nil))
	wantError(t, err, core.ErrDenied)

	grant := func(context.Context, wire.Message) wire.Message { return wire.OK("secret") }
	for _, r := range []wire.Message{wire.Request(wire.OpStart, "", "s", ""), request("s", "print", "hi")} {
		if _, err := content(g.Call(t.Context(), r, grant)); err != nil {
			t.Fatal(err)
		}
	}

	// Close lets a running call finish, and only then closes its instance.
	h := hold(t.Context(), g, request("s", "progress", ""))
	<-h.entered
	closed := make(chan error)
	go func() { closed <- g.Close(t.Context()) }()
	eventually(t, "the guest is closed", func() bool { return g.Precompile(t.Context()) != nil })
	if err := errors.Join(h.release(), <-closed); err != nil {
		t.Fatal(err)
	}
	if want := "start\nstart\nout: hi\nerr: hi\nclose\n"; out.String() != want || pool.Len() != 0 {
		t.Errorf("%d instances are left, and the output is %q", pool.Len(), out.String())
	}
	_, err = g.Call(t.Context(), request("s", "echo", ""), nil)
	wantError(t, err, core.ErrPluginCrashed, "closed")
}

func TestCloseByForce(t *testing.T) {
	pool := wasm.NewPool(wasm.PoolConfig{})
	g := open(t, wasm.Config{Env: []string{"CLOSE=spin"}, Timeout: -1, Pool: pool})
	blocked, spinning := hold(t.Context(), g, request("s", "progress", "")), hold(t.Context(), g, request("s", "spin", ""))
	<-blocked.entered
	<-spinning.entered
	close(spinning.released)
	do(t, g, "idle", "echo", "")

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := g.Close(ctx); err == nil || !strings.Contains(err.Error(), "close hook") {
		t.Errorf("got %v", err)
	}
	wantError(t, <-blocked.result, core.ErrPluginCrashed, "closed")
	wantError(t, <-spinning.result, core.ErrPluginCrashed, "closed")
	eventually(t, "no instance is left", func() bool { return pool.Len() == 0 })
}

func TestGuestWithoutSDK(t *testing.T) {
	g := open(t, wasm.Config{Path: api1Guest, CacheDir: testenv.CacheDir()})
	if got, err := content(g.Call(t.Context(), wire.Request(wire.OpDescribe, "", "", ""), nil)); err != nil || !strings.Contains(got, `"api":1`) {
		t.Fatalf("got %s, %v", got, err)
	}
	reply, err := g.Call(t.Context(), request("s", "a", "b"), func(_ context.Context, m wire.Message) wire.Message {
		return wire.OK(strconv.Quote(m[0]))
	})
	if got := strings.Join(reply, " "); err != nil || got != `ok {"do":"a","text":"b"} {"settings":"`+wire.OpSettings+`"}` {
		t.Fatalf("got %s, %v", got, err)
	}
}

func BenchmarkCall(b *testing.B) {
	g := open(b, wasm.Config{})
	for _, size := range []int{128, 4096} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			r := request("s", "echo", strings.Repeat("x", size))
			do(b, g, "s", "echo", "")
			b.ReportAllocs()
			for b.Loop() {
				if _, err := g.Call(b.Context(), r, nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkWarmStart(b *testing.B) {
	do(b, open(b, wasm.Config{}), "s", "echo", "")
	for b.Loop() {
		g := open(b, wasm.Config{})
		do(b, g, "s", "echo", "")
		g.Close(b.Context())
	}
}
