package ohfw_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/sdk"
)

func usersServer(t *testing.T) (fetch core.RunArgs) {
	testenv.Need(t, "curl")
	testenv.Namespaces(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the page") }))
	t.Cleanup(server.Close)
	return core.RunArgs{Command: "curl -s " + server.URL}
}

func TestACallbackDecidesHosts(t *testing.T) {
	fetch, other := usersServer(t), usersServer(t)
	var asked []string
	deny := sdk.Guard{Name: "hosts", Kinds: []string{core.KindNetworkAccess}, Func: func(_ context.Context, call *sdk.Call) (sdk.Verdict, error) {
		if _, port, _ := strings.Cut(call.Args.String("host"), ":"); strings.HasSuffix(other.Command, port) {
			return sdk.Verdict{Decision: core.Deny, Reason: "it is on our list"}, nil
		}
		return sdk.Verdict{Decision: core.Allow}, nil
	}}
	s := start(t, open(t, ohfw.Config{
		Plugins: []sdk.Plugin{{Name: "policy", Guards: []sdk.Guard{deny}}},
		Approve: func(_ context.Context, request ohfw.Approval) bool {
			asked = append(asked, request.Kind)
			return true
		},
	}), "s")
	for range 2 {
		if e, err := s.Do(t.Context(), core.KindRun, fetch); err != nil || e.Content != "the page" {
			t.Error(e.Content, err)
		}
	}
	if e, err := s.Do(t.Context(), core.KindRun, other); err != nil || e.Content != "" || !strings.Contains(string(e.Extras), "it is on our list") {
		t.Error(e.Content, e.Extras, err)
	}
	if _, err := s.Wait(t.Context()); err != nil || fmt.Sprint(asked) != "[network_access]" {
		t.Error(asked, err)
	}
}

func TestAQuestionAboutAHostEndsWithItsSession(t *testing.T) {
	fetch := usersServer(t)
	host := open(t, ohfw.Config{Attended: true})
	s := start(t, host, "s")
	fetch.Command += " >/dev/null &"
	if _, err := s.Do(t.Context(), core.KindRun, fetch); err != nil {
		t.Fatal(err)
	}
	for _, err := range s.Events(t.Context(), 0) {
		if err != nil || len(s.Held()) > 0 {
			break
		}
	}
	if e, err := s.Do(t.Context(), core.KindRun, core.RunArgs{Command: "true"}); err != nil || !strings.Contains(string(e.Extras), "is being asked") {
		t.Error(e.Extras, err)
	}
	if err := s.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	s, err := host.Session(t.Context(), ohfw.SessionConfig{ID: "s"})
	if err != nil || len(s.Held())+len(s.Stream().Unanswered()) > 0 {
		t.Error(s.Held(), err)
	}
}

func TestADeletedWorkspaceIsUsedOnceItIsBack(t *testing.T) {
	s := start(t, open(t, ohfw.Config{}), "s")
	run := func() (core.Event, error) {
		return s.Do(t.Context(), core.KindRun, core.RunArgs{Command: "touch f && ls"})
	}
	if _, err := run(); err != nil || os.RemoveAll(s.Workspace()) != nil {
		t.Fatal(err)
	}
	if _, err := run(); err == nil || !strings.Contains(err.Error(), "does not exist") {
		t.Error(err)
	}
	if err := os.Mkdir(s.Workspace(), 0o700); err != nil {
		t.Fatal(err)
	}
	if e, err := run(); err != nil || e.Content != "f\n" {
		t.Error(e.Content, e.Extras, err)
	}
}

func TestIdleShellsHoldNoThreads(t *testing.T) {
	const shells = 40
	for _, namespaces := range []bool{true, false} {
		settings := config.Default()
		settings.Sandbox.Namespaces, settings.Sandbox.MaxPrograms = namespaces, shells
		host, before := open(t, ohfw.Config{Settings: &settings}), pprof.Lookup("threadcreate").Count()
		for i := range shells + 1 {
			_, err := start(t, host, fmt.Sprint(i)).Do(t.Context(), core.KindRun, core.RunArgs{Command: "true"})
			if (err != nil) != (i == shells) || err != nil && !strings.Contains(err.Error(), "max_programs") {
				t.Fatalf("shell %d: %v", i, err)
			}
		}
		if added := pprof.Lookup("threadcreate").Count() - before; added > shells/4 {
			t.Errorf("%d shells added %d threads", shells, added)
		}
	}
}

func TestTheFileOfHosts(t *testing.T) {
	fetch, settings := usersServer(t), config.Default()
	settings.Home = t.TempDir()
	write := func(text string) {
		if err := os.WriteFile(settings.Home+"/hosts", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("\ufeff# mine\r\n\r\n# old\r LocalHost # all ports\r")
	if e, err := start(t, open(t, ohfw.Config{Settings: &settings}), "s").Do(t.Context(), core.KindRun, fetch); err != nil || e.Content != "the page" {
		t.Error(e.Content, err)
	}
	write("example.com\r\nhttps://example.org/")
	if _, err := ohfw.Open(t.Context(), ohfw.Config{Settings: &settings}); err == nil || !strings.Contains(err.Error(), "hosts:2:") {
		t.Error(err)
	}
}
