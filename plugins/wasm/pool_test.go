package wasm_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ohfw/ohfw/core"
	g "github.com/ohfw/ohfw/internal/guesttest"
	"github.com/ohfw/ohfw/internal/wire"
	"github.com/ohfw/ohfw/plugins/wasm"
)

// tinySize is what an instance of a tiny module counts for, with some to spare for its call stack.
const tinySize = 20<<20 + 256<<10

// poolFor returns a pool with room for so many instances of a tiny module.
func poolFor(instances int64) *wasm.Pool {
	return wasm.NewPool(wasm.PoolConfig{Memory: instances * tinySize})
}

// once traps if a byte of its data has been cleared, and then clears it.
var once = tiny(g.I32(10) + "\x2d\x00\x00\x45\x04\x40\x00\x0b" + g.I32(10) + g.I32(0) + "\x3a\x00\x00")

func TestAFullPoolEvictsTheLongestIdle(t *testing.T) {
	pool := poolFor(2)
	guest := open(t, wasm.Config{Path: write(t, once.Bytes()), Pool: pool})
	do(t, guest, "a", "", "")
	do(t, guest, "b", "", "")
	if _, err := guest.Call(t.Context(), wire.Request(wire.OpStart, "", "a", ""), nil); err != nil {
		t.Fatal(err)
	}
	do(t, guest, "c", "", "")
	eventually(t, "two instances are left", func() bool { return pool.Len() == 2 })
	_, err := guest.Call(t.Context(), request("a", "", ""), nil)
	wantError(t, err, core.ErrPluginCrashed, "unreachable")
	do(t, guest, "b", "", "")
}

// Each module starts small, and then takes over 7 MiB in its own way.
func TestTheBudgetCountsAllThatAnInstanceTakes(t *testing.T) {
	small := func(code string) g.Sections { return tiny(code).With(g.Sections{g.Memories: {"\x00\x01"}}) }
	const callSelf = "\x20\x00" + "\x41\x01\x6a" + callServe + "\x1a"
	for name, module := range map[string]g.Sections{
		"memory": small(g.I32(128) + "\x40\x00\x1a"),
		"stack":  small("\x20\x00" + g.I32(100_000) + "\x49\x04\x40" + callSelf + "\x0b"),
		"table":  small("\xd0\x70" + g.I32(1<<20) + "\xfc\x0f\x00\x1a").With(g.Sections{g.Tables: {"\x70\x00\x00"}}),
	} {
		pool := wasm.NewPool(wasm.PoolConfig{Memory: 28 << 20})
		guest := open(t, wasm.Config{Path: write(t, module.Bytes()), Pool: pool})
		for i := range 10 {
			do(t, guest, fmt.Sprint(i), "", "")
		}
		eventually(t, name+" leaves three instances", func() bool { return pool.Len() == 3 })
	}
}

func TestSmallInstancesAreNotCounted(t *testing.T) {
	pool := wasm.NewPool(wasm.PoolConfig{Memory: 300 << 20})
	guest := open(t, wasm.Config{Path: write(t, tiny("").With(g.Sections{g.Memories: {"\x00\x01"}}).Bytes()), Pool: pool})
	for i := range 200 {
		do(t, guest, fmt.Sprint(i), "", "")
	}
	if pool.Len() != 200 {
		t.Errorf("%d instances were kept", pool.Len())
	}
}

func TestCallsWaitToGrow(t *testing.T) {
	const ask, grow = "\x41\x00\x41\x06" + callHost + "\x1a", "\x40\x00\x1a"
	path := write(t, tiny(g.I32(1600)+grow+ask).Bytes())
	synctest.Test(t, func(t *testing.T) {
		guest := open(t, wasm.Config{Path: path, Pool: wasm.NewPool(wasm.PoolConfig{Memory: 400 << 20})})
		var calls []*held
		for i := range 4 {
			calls = append(calls, hold(t.Context(), guest, request(fmt.Sprint(i), "", "")))
			synctest.Wait()
		}
		// Half of the budget holds one call of 120 MiB, and three that have yet to grow.
		for i, h := range calls[:2] {
			synctest.Wait()
			if !h.hasEntered() || calls[i+1].hasEntered() {
				t.Fatalf("call %d should be the only one that has grown", i)
			}
			if err := h.release(); err != nil {
				t.Fatal(err)
			}
		}
		if err := errors.Join(calls[2].release(), calls[3].release()); err != nil {
			t.Fatal(err)
		}
	})
}

func TestACallThatCannotGrowSaysWhy(t *testing.T) {
	path := write(t, tiny(g.I32(1600)+"\x40\x00\x1a"+g.I32(0)+g.I32(6)+callHost+"\x1a").Bytes())
	synctest.Test(t, func(t *testing.T) {
		guest := open(t, wasm.Config{Path: path, Pool: wasm.NewPool(wasm.PoolConfig{Memory: 400 << 20})})
		first := hold(t.Context(), guest, request("first", "", ""))
		<-first.entered
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := guest.Call(ctx, request("second", "", ""), nil)
		wantError(t, err, core.ErrTimeout, "its earlier calls", "400 MiB")
		if err := first.release(); err != nil {
			t.Fatal(err)
		}
	})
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

// One plugin's handlers and subscribers are stuck, in more calls than the budget or the limit on calls allows.
func TestStuckCallsHoldUpNoOtherPluginOrRole(t *testing.T) {
	path := write(t, asking.Bytes())
	as := func(op string) wire.Message {
		return append(wire.Request(op, "name", "s", ""), strings.Repeat("x", 30))
	}
	for _, instances := range []int64{1, 8, 400} {
		synctest.Test(t, func(t *testing.T) {
			cfg := wasm.Config{Path: path, Pool: poolFor(instances)}
			stuck, other := open(t, cfg), open(t, cfg)
			var calls []*held
			for range 70 {
				calls = append(calls, hold(t.Context(), stuck, as(wire.OpHandle)), hold(t.Context(), stuck, as(wire.OpEvents)))
			}
			synctest.Wait()
			if n := int64(cfg.Pool.Len()); n > min(instances+1, 128) {
				t.Errorf("%d instances, with room for %d", n, instances)
			}
			began := time.Now()
			for _, guest := range []*wasm.Guest{stuck, other} {
				if _, err := guest.Call(t.Context(), as(wire.OpGuard), nil); err != nil {
					t.Error(err)
				}
			}
			do(t, other, "s", "", "")
			if waited := time.Since(began); waited != 0 {
				t.Errorf("they waited %v", waited)
			}
			for _, h := range calls {
				close(h.released)
			}
			for _, h := range calls {
				if err := <-h.result; err != nil {
					t.Error(err)
				}
			}
		})
	}
}

func TestAStuckCloseHookDelaysNoOtherPlugin(t *testing.T) {
	pool := wasm.NewPool(wasm.PoolConfig{Memory: tinySize})
	slow := open(t, wasm.Config{Pool: pool, Env: []string{"CLOSE=spin"}})
	other := open(t, wasm.Config{Pool: pool, Path: write(t, tiny("").Bytes())})
	if err := other.Precompile(t.Context()); err != nil {
		t.Fatal(err)
	}
	do(t, slow, "s", "echo", "")
	do(t, other, "s", "", "")
	if pool.Len() != 2 {
		t.Error("the call waited for the instance that it evicted")
	}
	eventually(t, "the hook is stopped", func() bool { return pool.Len() == 1 })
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
			case err := <-h.result:
				t.Fatalf("call %d was passed over until its time ran out: %v", i+1, err)
			}
			if err := h.release(); err != nil {
				t.Fatal(err)
			}
		}
	})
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
	cfg := wasm.Config{Path: write(t, asking.Bytes()), Pool: wasm.NewPool(wasm.PoolConfig{Memory: 6 * tinySize, Idle: time.Millisecond})}
	guests := []*wasm.Guest{open(t, cfg), open(t, cfg)}
	var wg sync.WaitGroup
	for caller := range 8 {
		wg.Go(func() {
			for i := range 200 {
				g, session := guests[caller%2], fmt.Sprint((caller+i)%5)
				_, err := g.Call(t.Context(), request(session, "", ""), func(context.Context, wire.Message) wire.Message {
					if n := cfg.Pool.Len(); n > 6+2*2 { // Each guest's oldest call may exceed the budget, and so may an instance that it evicted.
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
