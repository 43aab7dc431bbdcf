package provider_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// signIn writes the manual's auth.json, as Notepad would and with the given replacements.
// Its token endpoint accepts the first refresh token once.
func signIn(t *testing.T, model string, replace ...string) (llm.Config, *atomic.Int32) {
	var refreshes atomic.Int32
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if got := r.FormValue("refresh_token"); refreshes.Add(1) > 1 || got != "first-refresh-token" || r.FormValue("client_id") != "my-client" {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"error":"invalid_grant","error_description":%q}`, got)
			return
		}
		fmt.Fprint(w, `{"access_token":"second-access-token","refresh_token":"second-refresh-token","expires_in":3600}`)
	}))
	t.Cleanup(endpoint.Close)
	s := serve(t, llmtest.Turn{Text: "ok", Repeat: true})
	cfg := s.Config(model)
	s.RequireKey("second-access-token")

	file := strings.NewReplacer(append(replace, "https://login.example.com/oauth/token", endpoint.URL, "\n", "\r\n")...).Replace(examples(t, "json")[0])
	cfg.AuthFile = filepath.Join(t.TempDir(), "auth.json")
	if err := os.WriteFile(cfg.AuthFile, []byte("\ufeff"+file), 0o644); err != nil {
		t.Fatal(err)
	}
	return cfg, &refreshes
}

func TestExpiredTokenIsRefreshedOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		cfg, refreshes := signIn(t, model, `"client_id"`, `"account": {"n": 1}, "client_id"`)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				cfg := cfg
				var told []string
				cfg.OnCredential = func(secret string) { told = append(told, secret) }
				if err := try(t, cfg); err != nil {
					t.Error(err)
				}
				if !slices.Contains(told, "second-access-token") || !slices.Contains(told, "second-refresh-token") {
					t.Errorf("told of %q", told)
				}
			})
		}
		wg.Wait()
		wantText(t, read(t, cfg.AuthFile), "second-access-token", "second-refresh-token", `"account"`, `"expiry"`)
		if info, err := os.Stat(cfg.AuthFile); err != nil || refreshes.Load() != 1 || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("%d refreshes; %v, %v", refreshes.Load(), info.Mode(), err)
		}
	})
}

func TestRevokedTokenIsRefreshed(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		cfg, refreshes := signIn(t, model, `"2026-`, `"2999-`)
		if err := try(t, cfg); err != nil || refreshes.Load() != 1 {
			t.Errorf("%d refreshes; %v", refreshes.Load(), err)
		}
	})
}

func TestTokenFileFailures(t *testing.T) {
	const endpoint = "https://login.example.com/oauth/token"
	for _, c := range []struct {
		old, new string
		id       llm.ErrorID
		says     string
	}{
		{"first-refresh", "spent-refresh", llm.ErrAuth, "to authorise again, run `my-login"},
		{"first-refresh-token", "", llm.ErrAuth, "no refresh_token"},
		{endpoint, "http://" + deadAddress(t), llm.ErrConnection, "token_url"},
		{endpoint, "http://login.test", llm.ErrConfig, "https://"},
		{`"2026-`, `"first-access-token`, llm.ErrConfig, `"expiry"`},
	} {
		cfg, _ := signIn(t, gpt, c.old, c.new)
		before := read(t, cfg.AuthFile)
		err := try(t, cfg)
		wantError(t, err, c.id, c.says, "auth_file")
		if strings.Contains(err.Error(), "-token") || read(t, cfg.AuthFile) != before {
			t.Errorf("a token was quoted or the file was changed: %v", err)
		}
	}
}
