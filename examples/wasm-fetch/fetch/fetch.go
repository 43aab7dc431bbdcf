// Package fetch is a plugin that reads web pages for the model, within its http permission.
package fetch

import (
	"cmp"
	"context"
	"fmt"
	"mime"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// pageSize is how many characters one answer holds.
const pageSize = 20_000

// Plugin returns the plugin.
func Plugin() sdk.Plugin {
	return sdk.Plugin{
		Name:     "wasm-fetch",
		Handlers: []sdk.Handler{sdk.Handle("fetch", "Fetch a URL and return its text or image. Scripts do not run.", fetch)},
	}
}

// Args are the arguments of fetch.
type Args struct {
	URL   string `json:"url" jsonschema:"an http or https URL"`
	Start uint32 `json:"start,omitempty" jsonschema:"the character to start at, to read on in a long page"`
	Raw   bool   `json:"raw,omitempty" jsonschema:"return HTML as it is"`
}

type extras struct {
	Status int    `json:"status"`
	Type   string `json:"content_type,omitempty"`
	Next   int    `json:"next,omitempty"` // the start of the next part
}

func fetch(_ context.Context, call *sdk.Call, args Args) (sdk.Result, error) {
	target, err := url.Parse(strings.TrimSpace(args.URL))
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return sdk.Result{}, core.Errorf(core.ErrInvalidArguments, "%.200q is not a URL that starts with http:// or https://", args.URL)
	}
	response, err := call.HTTP(sdk.HTTPRequest{URL: target.String(), Header: map[string][]string{"User-Agent": {"ohfw-fetch/0.1"}}})
	if err != nil {
		return sdk.Result{}, err
	}
	contentType := strings.Join(response.Header["Content-Type"], "")
	media, _, _ := mime.ParseMediaType(contentType)
	about, status := extras{Status: response.Status, Type: media}, ""
	if response.Status/100 != 2 {
		status = fmt.Sprintf("[HTTP status %d]\n", response.Status)
	}
	if slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, media) {
		return sdk.Result{Content: status + "[an image]", Extras: core.ObjectOf(about), Images: [][]byte{response.Body}}, nil
	}
	text, err := decode(response.Body, contentType)
	if err != nil || strings.ContainsRune(text, 0) || media == "application/pdf" {
		return sdk.Result{}, fmt.Errorf("%sthe response is %d bytes of %s, not text", status, len(response.Body), cmp.Or(media, "data"))
	}
	if !args.Raw && (media == "text/html" || media == "application/xhtml+xml") {
		text = readable(text)
	}
	start, length := int(args.Start), utf8.RuneCountInString(text)
	if start > 0 && start >= length {
		return sdk.Result{}, core.Errorf(core.ErrInvalidArguments, "start is %d, and the text has only %d characters", start, length)
	}
	text = text[offset(text, start):]
	if text = text[:offset(text, pageSize)]; start+pageSize < length {
		about.Next = start + pageSize
		text += fmt.Sprintf("\n[%d more characters; fetch again with start=%d]", length-about.Next, about.Next)
	}
	return sdk.Result{Content: status + text, Extras: core.ObjectOf(about)}, nil
}

func decode(body []byte, contentType string) (string, error) {
	encoding, _, declared := charset.DetermineEncoding(body, contentType)
	if !declared && utf8.Valid(body) { // The guess looks at only the first kilobyte.
		return string(body), nil
	}
	return encoding.NewDecoder().String(string(body))
}

// offset returns where the nth character of text starts.
func offset(text string, n int) int {
	for i := range text {
		if n--; n < 0 {
			return i
		}
	}
	return len(text)
}
