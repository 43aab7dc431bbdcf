package server

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

func withFiles(host *ohfw.Config, _ *Config) { host.Builtins = []string{"files"} }

// shut closes a session, as its idle timeout would.
func (f *fixture) shut(id string) {
	f.t.Helper()
	eventually(f.t, id+" closes", func() bool {
		for _, e := range f.keeper.byUse() {
			if e.id == id {
				f.keeper.expire(e, true)
			}
		}
		return f.host.Live(id) == nil
	})
}

// elsewhereStore is a store as a node sees it on whose machine every workspace is missing.
type elsewhereStore struct{ *natsstore.Store }

type elsewhereBucket struct{ stream.Bucket }

func (s elsewhereStore) Bucket(session, name string) stream.Bucket {
	return elsewhereBucket{s.Store.Bucket(session, name)}
}

func (b elsewhereBucket) Get(ctx context.Context, key string) ([]byte, error) {
	value, err := b.Bucket.Get(ctx, key)
	if key == "workspace" && err == nil {
		value = append(value, "-missing"...)
	}
	return value, err
}

func TestANodeWithTheWorkspaceIsPreferred(t *testing.T) {
	t.Parallel()
	nats := natstest.New(t, natstest.Config{})
	open := func() *natsstore.Store { // The default lease gives the other node the longest to answer.
		store, err := natsstore.Open(t.Context(), natsstore.Config{URL: nats.URL, Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		t.Cleanup(func() { _ = store.Close() })
		return store
	}
	having := start(t, withFiles, func(host *ohfw.Config, _ *Config) { host.Store = open() })
	lacking := start(t, withFiles, func(host *ohfw.Config, _ *Config) { host.Store = elsewhereStore{open()} })
	lacking.keeper.strayIdle = time.Millisecond
	const write = `{"action":"write","args":{"path":"f","content":"x"}}`

	having.create("s")
	having.shut("s")
	if got := lacking.call(200, "POST api/sessions/s/actions?wait=60", write).Object("answer"); got.String("observation") != core.KindWrite {
		t.Errorf("got %s", got)
	}
	having.shut("s")
	if lacking.takeOver(t.Context(), "s"); having.live("s") == nil {
		t.Error("a takeover must go to the node that has the workspace")
	}

	must(t, having.Close(t.Context()))
	if got := lacking.call(200, "POST api/sessions/s/actions?wait=60", write).Object("answer"); !strings.Contains(got.String("content"), "on this machine") {
		t.Errorf("got %s", got)
	}
	eventually(t, "the session is free for a node that has the workspace", func() bool { return lacking.host.Live("s") == nil })
}

func TestAnotherFolderAtTheSamePathIsNotUsed(t *testing.T) {
	t.Parallel()
	nats, workspace := natstest.New(t, natstest.Config{}), filepath.Join(t.TempDir(), "work")
	must(t, os.Mkdir(workspace, 0o700))
	silent := withModel(llmtest.Turn{Silent: true, Repeat: true})
	first, store := startNode(t, nats, withFiles, silent)
	second, _ := startNode(t, nats, withFiles, silent)
	const write = `{"action":"write","args":{"path":"f","content":"x"}}`
	for _, id := range []string{"used", "unused"} {
		first.call(201, "POST api/sessions", fmt.Sprintf(`{"id":%q,"workspace":%q}`, id, workspace))
	}
	first.call(200, "POST api/sessions/used/actions?wait=60", write)
	first.call(202, "POST api/sessions/used/messages", `{"content":"Work."}`)

	must(t, os.Rename(workspace, workspace+"-first")) // as if each machine had its own
	must(t, os.Mkdir(workspace, 0o700))
	must(t, first.Close(t.Context()))
	must(t, store.Close())
	eventually(t, "the agent is paused, with the reason", func() bool { return len(second.page("used/events?q=workspace&kind=change_agent_state").Events) == 1 })
	second.refused(409, "workspace_elsewhere", "fork the session", "POST api/sessions/used/actions", write)
	if left, _ := os.ReadDir(workspace); len(left) > 0 {
		t.Errorf("the other folder has %v", left)
	}
	second.call(200, "POST api/sessions/unused/actions?wait=60", write)
	second.call(201, "POST api/sessions/used/fork", `{"id":"fork"}`)
	second.call(200, "POST api/sessions/fork/actions?wait=60", write)

	must(t, os.RemoveAll(workspace))
	must(t, os.Rename(workspace+"-first", workspace))
	second.call(200, "POST api/sessions/used/actions?wait=60", write)
}
