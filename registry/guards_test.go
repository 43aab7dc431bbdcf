package registry_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func guarded(guards ...registry.Guard) registry.Plugin {
	return registry.Plugin{Handlers: []registry.Handler{echo()}, Guards: guards}
}

func always(name string, v core.Verdict) registry.Guard {
	return guard(name, func(*core.Call) core.Verdict { return v })
}

func rewriteTo(name string, args core.Object) registry.Guard {
	return always(name, core.Verdict{Decision: core.Rewrite, Args: args})
}

var asker = always("asker", core.Verdict{Decision: core.Ask, Reason: "sure?"})

func TestGuardsFailClosed(t *testing.T) {
	unloadable := always("g", core.Verdict{Decision: core.Allow})
	unloadable.Prepare = func(context.Context) error { return errors.New("cannot load") }
	for want, g := range map[string]registry.Guard{
		"not today":   always("g", core.Verdict{Decision: core.Deny, Reason: "not today"}),
		"not allow":   always("g", core.Verdict{}),
		"boom":        guard("g", func(*core.Call) core.Verdict { panic("boom") }),
		"within 10s":  guard("g", func(*core.Call) core.Verdict { time.Sleep(time.Hour); return core.Verdict{Decision: core.Allow} }),
		"JSON object": rewriteTo("g", "junk"),
		"cannot load": unloadable,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := start(t, stream.Config{}, guarded(asker, g))
			if _, err := s.do("echo", `{"text":"x"}`); !errors.Is(err, core.ErrDenied) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			time.Sleep(2 * time.Hour)
			s.wantLog("echo deny denied<0")
		})
	}
}

func TestEveryGuardSeesARewrite(t *testing.T) {
	var seen []string
	watch := func(name string, priority int, kinds ...string) registry.Guard {
		g := guard(name, func(c *core.Call) core.Verdict {
			seen = append(seen, name+":"+c.Args.String("text"))
			return core.Verdict{Decision: core.Allow}
		})
		g.Priority, g.Kinds = priority, kinds
		return g
	}
	s := start(t, stream.Config{}, guarded(watch("a", 1), rewriteTo("m", `{"text":"new"}`), watch("b", 0), watch("z", -1), watch("c", 0, "other")))
	if e, _ := s.do("echo", `{"text":"old"}`); e.Content != "said new" || fmt.Sprint(seen) != "[z:old b:old z:new b:new a:new]" {
		t.Error(e.Content, seen)
	}
	s.wantLog("echo rewrite echo<0")
}

func TestRewritesAreCheckedAndHappenOnce(t *testing.T) {
	for want, guards := range map[string][]registry.Guard{
		"echo rewrite invalid_arguments<0": {rewriteTo("a", `{"text":1}`)},
		"echo rewrite deny denied<0":       {rewriteTo("a", `{"text":"a"}`), rewriteTo("b", `{"text":"b"}`)},
	} {
		s := start(t, stream.Config{}, guarded(guards...))
		_, _ = s.do("echo", `{"text":"x"}`)
		s.wantLog(want)
	}
}

func TestOnlyTheUserApprovesAndTheFinalArgumentsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, stream.Config{}, guarded(asker, rewriteTo("rewriter", `{"text":"new"}`)))
		id := s.act("echo", `{"text":"old"}`)
		if q := s.question(id); q.Cause.Valid || q.Extras.Object("args").String("text") != "new" {
			t.Errorf("%+v", q)
		}
		yes := core.Event{Source: core.SourceAgent, About: core.RefTo(id), Action: core.KindChangeAgentState, Args: `{"agent_state":"user_confirmed"}`}
		s.send(yes)
		yes.Source, yes.Plugin = core.SourceUser, "impostor"
		s.send(yes)
		time.Sleep(24 * time.Hour) // The deadline has not started.
		if err := s.Decide(id, true, ""); err != nil || s.answer(id).Content != "said new" {
			t.Error(err)
		}
		if err := s.Decide(id, true, ""); !errors.Is(err, registry.ErrNotHeld) {
			t.Error(err)
		}
		s.wantLog("echo rewrite ask change_agent_state change_agent_state change_agent_state echo<0")
	})
}

func TestAHeldActionWaitsAcrossRestarts(t *testing.T) {
	s := start(t, stream.Config{}, guarded(asker))
	s.question(s.act("echo", `{"text":"first"}`))
	second := s.act("echo", `{"text":"second"}`)
	s.close()
	s.open()
	s.crash()
	s.open()
	if held := s.Held(); len(held) != 1 || s.Decide(held[0].About.ID, false, "too risky") != nil {
		t.Fatal(held)
	}
	s.question(second)
	s.crash()
	s.open()
	if _ = s.Decide(second, true, ""); s.answer(second).Content != "said second" || !strings.Contains(s.answer(0).Content, "too risky") {
		t.Error(s.answer(0))
	}
	s.wantLog("echo ask echo change_agent_state user_rejected<0 ask change_agent_state echo<2")
}

func TestAnApprovedActionIsNotRunAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		s := start(t, stream.Config{}, registry.Plugin{Handlers: []registry.Handler{busy(&calls)}, Guards: []registry.Guard{asker}})
		s.question(s.act("busy", ""))
		_ = s.Decide(0, true, "")
		synctest.Wait()
		s.crash()
		s.open()
		time.Sleep(2 * time.Hour)
		if s.wantLog("busy ask change_agent_state interrupted<0"); calls.Load() != 1 {
			t.Error(calls.Load())
		}
	})
}

func TestOnlyOneOfTwoDecisionsIsAccepted(t *testing.T) {
	s := start(t, stream.Config{}, guarded(asker))
	for range 100 {
		id := s.act("echo", `{"text":"x"}`)
		s.question(id)
		rejected := make(chan error)
		go func() { rejected <- s.Decide(id, false, "") }()
		approveErr, rejectErr := s.Decide(id, true, ""), <-rejected
		if ran := s.answer(id).Err() == nil; (approveErr == nil) != ran || (rejectErr == nil) == ran {
			t.Fatalf("ran: %v; approving: %v; rejecting: %v", ran, approveErr, rejectErr)
		}
	}
}

func TestWaitReturnsWhileActionsQueueBehindAHeldOne(t *testing.T) {
	s := start(t, stream.Config{}, guarded(asker))
	s.question(s.act("echo", `{"text":"x"}`))
	for range 300 {
		sent := make(chan int64)
		go func() { sent <- s.act("echo", `{"text":"x"}`) }()
		if err := s.Wait(t.Context()); err != nil {
			t.Fatal(err)
		}
		<-sent
	}
}

func TestARewriteOfALargeNumberIsNotIgnored(t *testing.T) {
	const rewritten = `{"text":"","n":1234567890123456790}`
	show := handler("show", func(_ context.Context, c *core.Call) (core.Result, error) {
		return core.Result{Content: string(c.Args)}, nil
	})
	redirect := guard("redirect", func(*core.Call) core.Verdict { return core.Verdict{Decision: core.Rewrite, Args: rewritten} })
	s := start(t, stream.Config{}, registry.Plugin{Handlers: []registry.Handler{show}, Guards: []registry.Guard{redirect}})
	if e, err := s.do("show", `{"text":"","n":1234567890123456789}`); err != nil || e.Content != rewritten {
		t.Errorf("got %s, %v", e.Content, err)
	}
}

func TestAGuardThatComesWhileAnActionIsHeldAsksToo(t *testing.T) {
	for name, between := range map[string]func(*session){
		"in one host":     func(*session) {},
		"across restarts": func(s *session) { s.crash(); s.open() },
	} {
		for _, approve := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				s := start(t, stream.Config{}, guarded(asker))
				id := s.act("echo", `{"text":"x"}`)
				s.question(id)
				late := always("late", core.Verdict{Decision: core.Ask, Reason: "really?"})
				if err := s.registry.Add(registry.Plugin{Name: "late", Guards: []registry.Guard{late}}); err != nil {
					t.Fatal(err)
				}
				between(s)
				_ = s.Decide(id, true, "")
				synctest.Wait()
				between(s)
				synctest.Wait()
				if held := s.Held(); len(held) != 1 || held[0].Content != "sure?; really?" {
					t.Fatalf("%s: held is %+v", name, held)
				}
				_ = s.Decide(id, approve, "")
				s.answer(id)
				s.wantLog("echo ask change_agent_state ask change_agent_state " + map[bool]string{true: "echo<0", false: "user_rejected<0"}[approve])
			})
		}
	}
}
