// Package audit is a subscriber that writes one line for each event of a session.
//
// The host keeps its cursor and delivers at least once, so events may come again
// after a crash. The trail itself says which are in it, and is replaced in one
// step, so each is written exactly once.
package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

const (
	perFile   = 100  // events, so that a write costs the same however long the session is
	maxDetail = 1000 // characters
)

// Plugin returns the plugin.
func Plugin() sdk.Plugin {
	return sdk.Plugin{Name: "process-audit", Subscribers: []sdk.Subscriber{{Name: "trail", Func: record}}}
}

// Entry is one line of the trail.
type Entry struct {
	ID          int64       `json:"id"`
	Time        time.Time   `json:"time"`
	Source      core.Source `json:"source"`
	Agent       string      `json:"agent,omitempty"`
	Action      string      `json:"action,omitempty"`
	Observation string      `json:"observation,omitempty"`
	Of          *int64      `json:"of,omitempty"`      // the action that it answers or is about
	Outcome     string      `json:"outcome,omitempty"` // an error id, a verdict or an exit code
	Detail      string      `json:"detail,omitempty"`  // arguments or a reason; never a command's output
}

func entryOf(e sdk.Event) Entry {
	entry := Entry{ID: e.ID, Time: e.Time, Source: e.Source, Agent: e.Agent, Action: e.Action, Observation: e.Observation, Detail: string(e.Args)}
	if e.About.Valid {
		entry.Of = &e.About.ID
	} else if e.Cause.Valid && e.Action == "" {
		entry.Of = &e.Cause.ID
	}
	if err := e.Err(); err != nil {
		entry.Outcome, entry.Detail = string(core.IDOf(err)), e.Content
	} else if e.Observation == core.KindGuardVerdict {
		entry.Outcome, entry.Detail = e.Extras.String("verdict"), e.Content
	} else if code := e.Extras.Object("metadata").Get("exit_code"); code != "" {
		entry.Outcome = "exit " + code
	}
	if cut := fmt.Sprintf("%.*s", maxDetail, entry.Detail); len(cut) < len(entry.Detail) {
		entry.Detail = cut + "…"
	}
	return entry
}

func record(_ context.Context, call *sdk.Call, e sdk.Event) error {
	path := fmt.Sprintf("audit/%s/%09d.jsonl", call.Session, e.ID-e.ID%perFile)
	trail, err := call.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// With its time, an id also tells this event from that of an earlier session of the same name.
	when, err := e.Time.MarshalJSON()
	if err != nil || bytes.Contains(trail, fmt.Appendf(nil, `{"id":%d,"time":%s,`, e.ID, when)) {
		return err
	}
	lines := bytes.NewBuffer(trail)
	if len(trail) > 0 && trail[len(trail)-1] != '\n' {
		lines.WriteByte('\n')
	}
	encoder := json.NewEncoder(lines)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(entryOf(e)); err != nil {
		return err
	}
	return call.WriteFile(path, lines.Bytes())
}
