package audit_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/examples/process-audit/audit"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

func trail(t *testing.T, host *sdktest.Host) (entries []audit.Entry) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(host.Workspace, "audit", "test", "*.jsonl"))
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			var entry audit.Entry
			if err := json.Unmarshal([]byte(line), &entry); err != nil {
				t.Fatal(err)
			}
			entries = append(entries, entry)
		}
	}
	return entries
}

func TestEntries(t *testing.T) {
	host := sdktest.New(t, audit.Plugin())
	ran := core.NewObservation("run", "private output", core.RunExtras{Metadata: core.RunMetadata{ExitCode: 3}})
	ran.Cause = core.RefTo(0)
	if err := host.Deliver("trail", core.NewAction(core.SourceAgent, "run", core.RunArgs{Command: "ls"}), ran, core.Failure(core.Errorf(core.ErrDenied, "%2000s", "no"))); err != nil {
		t.Fatal(err)
	}
	got := trail(t, host)
	if len(got) != 3 || got[0].Detail != `{"command":"ls"}` || *got[1].Of != 0 || got[1].Outcome != "exit 3" || got[1].Detail != "" ||
		got[2].Outcome != "denied" || len(got[2].Detail) != 1000+len("…") {
		t.Fatalf("got %+v", got)
	}
}

func TestEventsThatComeAgainAreWrittenOnce(t *testing.T) {
	plugin := audit.Plugin()
	record := plugin.Subscribers[0].Func
	var seen []sdk.Event
	plugin.Subscribers[0].Func = func(ctx context.Context, call *sdk.Call, e sdk.Event) error {
		seen = append(seen, e)
		for _, again := range seen[max(0, len(seen)-3):] {
			if err := record(ctx, call, again); err != nil {
				return err
			}
		}
		return nil
	}
	host := sdktest.New(t, plugin)
	for range 205 {
		if err := host.Deliver("trail", core.NewAction(core.SourceAgent, "think", nil)); err != nil {
			t.Fatal(err)
		}
	}
	got := trail(t, host)
	for i, entry := range got {
		if entry.ID != int64(i) {
			t.Fatalf("line %d has event %d", i, entry.ID)
		}
	}
	if len(got) != 205 {
		t.Fatalf("got %d lines", len(got))
	}
}
