package server

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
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
