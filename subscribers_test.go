package ohfw_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

// deployer returns a host whose subscriber, after a delay, follows each note with the action deploy.
func deployer(t *testing.T, delay time.Duration) *ohfw.Host {
	plugins := plugin("deploy", func(context.Context) string { return "deployed" })
	plugins[0].Subscribers = []sdk.Subscriber{{Kinds: []string{"note"}, Func: func(ctx context.Context, call *sdk.Call, _ sdk.Event) error {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
		_, err := call.Publish(core.NewAction("", "deploy", nil))
		return err
	}}}
	return open(t, ohfw.Config{Builtins: []string{}, Plugins: plugins})
}

// noteAndClose adds a note to a session and closes it, and returns what became of its deploys.
func noteAndClose(t *testing.T, host *ohfw.Host, id string, wait bool) (outcomes []string) {
	t.Helper()
	session := start(t, host, id)
	_, err := session.Append(core.NewObservation("note", "", nil))
	if wait && err == nil {
		_, err = session.Wait(t.Context())
	}
	if err := errors.Join(err, session.Close(t.Context())); err != nil {
		t.Fatal(err)
	}
	for e, err := range stream.Search(t.Context(), host.Store(), id, stream.Query{}) {
		switch {
		case err != nil:
			t.Fatal(err)
		case e.Action == "deploy":
			outcomes = append(outcomes, "unanswered")
		case e.Err() != nil:
			outcomes[len(outcomes)-1] = string(core.IDOf(e.Err()))
		case e.Cause.Valid:
			outcomes[len(outcomes)-1] = e.Content
		}
	}
	return outcomes
}

func TestActionsThatSubscribersPublishLate(t *testing.T) {
	for name, c := range map[string]struct {
		delay time.Duration
		wait  bool
		want  []string
	}{
		"run before Wait returns":     {time.Second, true, []string{"deployed"}},
		"are cancelled at Close":      {time.Second, false, []string{"cancelled"}},
		"hold up neither without end": {time.Hour, true, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if got := noteAndClose(t, deployer(t, c.delay), "s", c.wait); !slices.Equal(got, c.want) {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}

func TestDrainRunsWhatSubscribersPublish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := start(t, deployer(t, time.Second), "s")
		_, err := session.Append(core.NewObservation("note", "", nil))
		if err := errors.Join(err, session.Drain(t.Context())); err != nil {
			t.Fatal(err)
		}
		if answer, err := stream.EventAt(t.Context(), session.Stream().Store(), "s", 2); err != nil || answer.Content != "deployed" {
			t.Errorf("got %+v, %v", answer, err)
		}
	})
}

func TestSubscribersDoNotActOnAForksHistoryAgain(t *testing.T) {
	host := deployer(t, 0)
	noteAndClose(t, host, "s", true)
	if err := trajectory.Fork(t.Context(), host.Store(), "s", "fork", 2); err != nil {
		t.Fatal(err)
	}
	if got := noteAndClose(t, host, "fork", true); !slices.Equal(got, []string{"deployed", "deployed"}) {
		t.Errorf("two notes led to %q", got)
	}
}
