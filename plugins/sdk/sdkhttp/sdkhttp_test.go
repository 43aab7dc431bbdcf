package sdkhttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/sdk/sdkhttp"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

func post(_ context.Context, call *sdk.Call, _ struct{}) (sdk.Result, error) {
	response, err := sdkhttp.Client(call.Host).Post("https://plugin.test/path?q=1", "text/plain", strings.NewReader("body"))
	if err != nil {
		return sdk.Result{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return sdk.Text(fmt.Sprintf("%s|%s|%s", response.Status, response.Header.Get("x-seen"), body)), err
}

func TestClient(t *testing.T) {
	h := sdktest.New(t, sdk.Plugin{Handlers: []sdk.Handler{sdk.Handle("post", "", post)}})
	if _, err := h.Handle("post", nil); !errors.Is(err, core.ErrDenied) {
		t.Errorf("got %v", err)
	}
	h.HTTP = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Seen", r.Method+" "+r.URL.RequestURI()+" "+r.Header.Get("Content-Type"))
		w.WriteHeader(http.StatusCreated)
		_, _ = io.Copy(w, r.Body)
	})
	if result, err := h.Handle("post", nil); err != nil || result.Content != "201 Created|POST /path?q=1 text/plain|body" {
		t.Errorf("got %q, %v", result.Content, err)
	}
}

func ExampleClient() {
	status := sdk.Handle("status", "Says whether example.com is up.", func(_ context.Context, call *sdk.Call, _ struct{}) (sdk.Result, error) {
		response, err := sdkhttp.Client(call.Host).Head("https://example.com")
		if err != nil {
			return sdk.Result{}, err
		}
		defer response.Body.Close()
		return sdk.Text(response.Status), nil
	})
	// This call comes from no host, so it reaches nothing.
	_, err := status.Func(context.Background(), &sdk.Call{})
	fmt.Println(errors.Is(err, core.ErrDenied))
	// Output: true
}
