package server

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/stream"
)

// faultyDisk is a store whose logs call a hook before each write and each sync. A sync has no line.
type faultyDisk struct {
	stream.Store
	before func(session string, line []byte) error
}

func withDisk(before func(session string, line []byte) error) func(*ohfw.Config, *Config) {
	return func(host *ohfw.Config, _ *Config) { host.Store = faultyDisk{host.Store, before} }
}

func (d faultyDisk) Open(ctx context.Context, session string, replay func(core.Event)) (stream.Log, error) {
	log, err := d.Store.Open(ctx, session, replay)
	return faultyLog{log, func(line []byte) error { return d.before(session, line) }}, err
}

type faultyLog struct {
	stream.Log
	before func(line []byte) error
}

func (l faultyLog) Append(line []byte) error {
	if err := l.before(line); err != nil {
		return err
	}
	return l.Log.Append(line)
}

func (l faultyLog) Sync() error {
	if err := l.before(nil); err != nil {
		return err
	}
	return l.Log.Sync()
}

func TestApprovalsInDifferentSessionsDoNotWaitForOneAnother(t *testing.T) {
	var approved atomic.Bool
	syncing, release := make(chan struct{}), make(chan struct{})
	stall := sync.OnceFunc(func() { close(syncing); <-release })
	f := start(t, withDisk(func(session string, line []byte) error {
		if session == "slow" && bytes.Contains(line, []byte(core.StateUserConfirmed)) {
			approved.Store(true)
		} else if session == "slow" && line == nil && approved.Load() {
			stall()
		}
		return nil
	}))
	for _, id := range []string{"slow", "quick"} {
		f.create(id)
		f.call(202, "POST api/sessions/"+id+"/actions?wait=60", `{"action":"risky"}`)
	}
	var slow sync.WaitGroup
	defer slow.Wait()
	defer close(release)
	slow.Go(func() { f.call(202, "POST api/sessions/slow/actions/0/approve", "") })
	<-syncing
	f.call(202, "POST api/sessions/quick/actions/0/approve", "")
}

func TestAFullDiskIsReportedToWhoeverWaitsOrAsks(t *testing.T) {
	for route, body := range map[string]string{"actions": `{"action":"echo","args":{"text":"hi"}}`, "messages": `{"content":"Go."}`} {
		var roomy atomic.Bool
		f := start(t, withModel(llmtest.Say("hi")), withDisk(func(_ string, line []byte) error {
			if !roomy.Load() && bytes.Contains(line, []byte(`"content":"hi"`)) {
				return syscall.ENOSPC
			}
			return nil
		}))
		full := syscall.ENOSPC.Error()
		f.create("s")
		follower := f.listen("s/stream")
		f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo","args":{"text":"first"}}`)
		follower.event(0)
		f.refused(507, "store_failed", `cannot write the log of session "s": `+full, "POST api/sessions/s/"+route+"?wait=60", body)
		last := follower.next()
		for last["id"] != "" || last["event"] == "progress" {
			last = follower.next()
		}
		if last["event"] != "problem" || !strings.Contains(last["data"], full) {
			t.Errorf("%s: the follower got %v", route, last)
		}
		for _, when := range []string{"at once", "once the session is closed"} {
			if got := f.statusOf("s"); !strings.Contains(got.Problem, full) || got.Live {
				t.Errorf("%s, %s: the status is %+v", route, when, got)
			}
			for _, kept := range f.keeper.byUse() {
				f.keeper.expire(kept, true)
			}
		}
		roomy.Store(true)
		f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo","args":{"text":"hi"}}`)
		if got := f.statusOf("s"); got.Problem != "" || len(got.Open) > 0 {
			t.Errorf("%s, with room again: the status is %+v", route, got)
		}
	}
}
