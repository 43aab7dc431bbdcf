package wasm_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/wasm"
)

func TestFullPoolEvictsTheLongestIdle(t *testing.T) {
	var out output
	pool := wasm.NewPool(wasm.PoolConfig{Max: 2})
	g := open(t, wasm.Config{Pool: pool, Env: []string{"TRACE=1"}, Output: &out})
	got := ""
	for _, session := range "abacab" {
		got += do(t, g, string(session), "count", "")
	}
	if got != "112131" || pool.Len() != 2 || out.String() != "start\nstart\nclose\nstart\nclose\nstart\n" {
		t.Errorf("counted %s on %d instances, printing %q", got, pool.Len(), out.String())
	}
}

func TestIdleInstancesAreEvicted(t *testing.T) {
	pool := wasm.NewPool(wasm.PoolConfig{Idle: 20 * time.Millisecond})
	g := open(t, wasm.Config{Path: write(t, asking.Bytes()), Pool: pool})
	h := hold(t.Context(), g, request("busy", "", ""))
	<-h.entered
	for range 2 {
		do(t, g, "a", "", "")
		do(t, g, "b", "", "")
		eventually(t, "only the busy instance is left", func() bool { return pool.Len() == 1 })
	}
	if err := h.release(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "no instance is left", func() bool { return pool.Len() == 0 })
}

func TestPluginsShareTheCap(t *testing.T) {
	cfg := wasm.Config{Path: write(t, asking.Bytes()), Pool: wasm.NewPool(wasm.PoolConfig{Max: 2})}
	one, other := open(t, cfg), open(t, cfg)
	first, second := hold(t.Context(), one, request("s", "", "")), hold(t.Context(), one, request("s", "", ""))
	<-first.entered
	<-second.entered

	cfg.Timeout = 20 * time.Millisecond
	_, err := open(t, cfg).Call(t.Context(), request("s", "", ""), nil)
	wantError(t, err, core.ErrTimeout)

	waiting := hold(t.Context(), other, request("s", "", ""))
	if err := errors.Join(first.release(), waiting.release(), second.release()); err != nil || cfg.Pool.Len() != 2 {
		t.Fatalf("%d instances: %v", cfg.Pool.Len(), err)
	}
}

func TestCallsWaitTheirTurn(t *testing.T) {
	path := write(t, asking.Bytes())
	synctest.Test(t, func(t *testing.T) {
		g := open(t, wasm.Config{Path: path, Pool: wasm.NewPool(wasm.PoolConfig{Max: 2})})
		var calls []*held
		for i := range 20 {
			calls = append(calls, hold(t.Context(), g, request(fmt.Sprint(i), "", "")))
			synctest.Wait()
		}
		// The first keeps its instance, so the rest share one.
		for i, h := range append(calls[1:], calls[0]) {
			select {
			case <-h.entered:
			case <-h.result:
				t.Fatalf("call %d was passed over until its time ran out", i+1)
			}
			if err := h.release(); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestStuckSubscribersBlockNoHandler(t *testing.T) {
	g := open(t, wasm.Config{Path: write(t, asking.Bytes()), Pool: wasm.NewPool(wasm.PoolConfig{Max: 2}), Timeout: -1})
	var stuck []*held
	for i := range 4 {
		stuck = append(stuck, hold(t.Context(), g, append(wire.Request(wire.OpEvents, "watch", "s", ""), `{"action":"message"}`)))
		if i == 0 {
			<-stuck[0].entered
		}
	}
	for range 100 {
		do(t, g, "s", "", "")
	}
	for _, h := range stuck {
		close(h.released)
	}
	for _, h := range stuck {
		if err := <-h.result; err != nil {
			t.Error(err)
		}
	}
}

func TestEndSessionDuringACall(t *testing.T) {
	pool := wasm.NewPool(wasm.PoolConfig{})
	g := open(t, wasm.Config{Path: write(t, asking.Bytes()), Pool: pool})
	h := hold(t.Context(), g, request("s", "", ""))
	<-h.entered
	g.EndSession(t.Context(), "s")
	if err := h.release(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the instance is closed", func() bool { return pool.Len() == 0 })
}

func TestChurn(t *testing.T) {
	cfg := wasm.Config{Path: write(t, asking.Bytes()), Pool: wasm.NewPool(wasm.PoolConfig{Max: 3, Idle: time.Millisecond})}
	guests := []*wasm.Guest{open(t, cfg), open(t, cfg)}
	var wg sync.WaitGroup
	for caller := range 8 {
		wg.Go(func() {
			for i := range 200 {
				g, session := guests[caller%2], fmt.Sprint((caller+i)%5)
				_, err := g.Call(t.Context(), request(session, "", ""), func(context.Context, wire.Message) wire.Message {
					if n := cfg.Pool.Len(); n > 3 {
						t.Errorf("%d instances", n)
					}
					return wire.OK()
				})
				if err != nil && g == guests[0] {
					t.Error(err)
				}
				if i%7 == 0 {
					g.EndSession(t.Context(), session)
				}
				if i == 100 && g == guests[1] {
					g.Close(t.Context())
				}
			}
		})
	}
	wg.Wait()
	eventually(t, "no instance is left", func() bool { return cfg.Pool.Len() == 0 })
}
