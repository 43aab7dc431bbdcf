// Package sdkhttp lets clients written for net/http work in a plugin, by sending
// their requests through the host under the plugin's http permission.
package sdkhttp

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Client returns a client that works until the call that host came with ends.
func Client(host sdk.Host) *http.Client { return &http.Client{Transport: Transport{host}} }

// Transport is an [http.RoundTripper]. The host follows redirects, and bodies
// travel whole, up to 16 MiB each.
type Transport struct{ Host sdk.Host }

// RoundTrip sends r. A host that the plugin was not granted fails with [core.ErrDenied].
func (t Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	err := r.Context().Err()
	if r.Body != nil {
		defer r.Body.Close()
		if err == nil {
			body, err = io.ReadAll(io.LimitReader(r.Body, core.MaxEventSize+1))
		}
	}
	if err != nil {
		return nil, err
	}
	if len(body) > core.MaxEventSize {
		return nil, core.Errorf(core.ErrTooLarge, "the request's body is over the limit of 16 MiB")
	}
	reply, err := t.Host.HTTP(sdk.HTTPRequest{Method: r.Method, URL: r.URL.String(), Header: r.Header, Body: body})
	if err != nil {
		return nil, err
	}
	return &http.Response{
		Status: fmt.Sprintf("%d %s", reply.Status, http.StatusText(reply.Status)), StatusCode: reply.Status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: r, Header: reply.Header,
		Body: io.NopCloser(bytes.NewReader(reply.Body)), ContentLength: int64(len(reply.Body)),
	}, nil
}
