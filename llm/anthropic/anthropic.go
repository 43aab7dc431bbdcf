// Package anthropic is a model behind Anthropic's Messages API, with thinking and
// prompt caching.
//
// Package llm/provider opens it from a "provider/NAME" string. Use this one directly
// to leave the other SDK out of a program.
package anthropic

import (
	"context"
	"net/http"

	sdk "github.com/anthropics/anthropic-sdk-go"
	"github.com/anthropics/anthropic-sdk-go/option"
	"github.com/anthropics/anthropic-sdk-go/packages/ssestream"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/prompt"
	"github.com/ohfw/ohfw/llm/internal/remote"
)

// New returns the model that the server calls cfg.Model, with no provider prefix. It
// makes no request. The model is an [io.Closer], which releases idle connections.
func New(cfg llm.Config) (llm.Model, error) {
	return remote.New(cfg, remote.API{Name: "anthropic", Suffixes: []string{"/messages", "/v1"}, ValidID: prompt.Identifier, Write: write, Stream: stream})
}

func stream(ctx context.Context, a *remote.Attempt, body []byte) (*llm.Reply, error) {
	// Unlike NewClient, a literal looks for no credential in the environment or the home folder.
	client := sdk.Client{Options: []option.RequestOption{
		option.WithBaseURL(a.BaseURL), option.WithHTTPClient(a), option.WithMaxRetries(0), option.WithoutOpenTelemetry(),
	}}
	if a.Bearer {
		client.Options = append(client.Options, option.WithAuthToken(a.Key))
	} else if a.Key != "" {
		client.Options = append(client.Options, option.WithAPIKey(a.Key))
	}
	var resp *http.Response
	if err := client.Post(ctx, "v1/messages", body, &resp); err != nil {
		return nil, err
	}
	r := reader{Attempt: a}
	return r.read(ssestream.NewDecoder(resp))
}
