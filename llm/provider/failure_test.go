package provider_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestClassification(t *testing.T) {
	const once, thrice, always = 1, 3, 6
	for _, c := range []struct {
		status   int
		body     string
		id       llm.ErrorID
		requests int
		says     string
	}{
		{401, `{"error":{"message":"bad key"}}`, llm.ErrAuth, once, "api_key"},
		{400, `[{"error":{"code":400,"message":"API key not valid."}}]`, llm.ErrAuth, once, ": API key not valid;"},
		{429, `{"error":{"code":"insufficient_quota","message":"pay"}}`, llm.ErrQuota, once, "add credit"},
		{404, `404 page not found`, llm.ErrBaseURL, once, "[llm] base_url"},
		{404, `<html>Our models: not found</html>`, llm.ErrBaseURL, once, "a web page"},
		{405, ``, llm.ErrBaseURL, once, "[llm] base_url"},
		{404, `{"error":"model 'x' not found"}`, llm.ErrUnknownModel, once, "[llm] model"},
		{400, `{"error":{"message":"x is not a valid model ID"}}`, llm.ErrUnknownModel, once, "is not available there"},
		{403, `{"error":{"code":"model_not_found","message":"no access"}}`, llm.ErrUnknownModel, once, "[llm] model"},
		{407, ``, llm.ErrProxy, once, "NO_PROXY"},
		{400, `{"error":{"message":"Unsupported value: 'temperature'"}}`, llm.ErrBadRequest, once, "[llm] temperature"},
		{400, "\x1b[2Jodd\ntext", llm.ErrBadRequest, once, `: \x1b[2Jodd text;`},
		{400, `{"error":{"type":"exceed_context_size_error","message":"request exceeds the available context size"}}`, llm.ErrOverflow, once, "max_input_tokens"},
		{500, `the input exceeds the context length`, llm.ErrOverflow, once, "too long"},
		{400, `{"error":{"message":"Input tokens exceed the configured limit of 272000 tokens."}}`, llm.ErrOverflow, once, "too long"},
		{400, `{"error":{"code":"1261","message":"Prompt exceeds max length"}}`, llm.ErrOverflow, once, "too long"},
		{422, "{\"error\":\"`inputs` tokens + `max_new_tokens` must be <= 4096\"}", llm.ErrOverflow, once, "too long"},
		{400, `{"error":{"message":"Range of input length should be [1, 30720]"}}`, llm.ErrOverflow, once, "too long"},
		{400, `{"message":"Input too long: 140000 input tokens, limit is 131072 for this model"}`, llm.ErrOverflow, once, "too long"},
		{400, `{"message":"Please reduce the length. Current length is 132784 while limit is 131000"}`, llm.ErrOverflow, once, "too long"},
		{400, `{"error":{"message":"prompt token count of 70000 exceeds the limit of 64000"}}`, llm.ErrOverflow, once, "too long"},
		{429, `{"error":{"message":"Request too large for the model on tokens per min (TPM)"}}`, llm.ErrOverflow, once, "too long"},
		{400, `{"message":"Too many tokens, please wait before trying again."}`, llm.ErrRateLimit, always, "num_retries"},
		{400, `{"error":{"type":"invalid_request_error","message":"You have reached your specified API usage limits."}}`, llm.ErrQuota, once, "spending limit"},
		{429, `{"error":{"type":"rate_limit_error","message":"No.","details":{"error_code":"enforced_spend_limit_reached"}}}`, llm.ErrQuota, once, "spending limit"},
		{400, `{"error":{"type":"budget_exceeded","message":"Budget has been exceeded!"}}`, llm.ErrQuota, once, "spending limit"},
		{400, `{"error":{"message":"auto tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set"}}`, llm.ErrBadRequest, once, "tool parser"},
		{413, ``, llm.ErrOverflow, once, "too long"},
		{200, frames(`{"error":{"message":"prompt is too long: 9 tokens > 8 maximum"}}`).Body, llm.ErrOverflow, once, "9 tokens"},
		{429, `{"error":{"message":"Too many tokens for your context window tier"}}`, llm.ErrRateLimit, always, "num_retries"},
		{529, `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`, llm.ErrServer, always, "Overloaded"},
		{502, `<html>Bad gateway</html>`, llm.ErrServer, always, "502"},
		{200, "event: error\ndata: {\"type\":\"error\",\"error\":{\"message\":\"Overloaded\"}}\n\n", llm.ErrServer, always, "Overloaded"},
		{200, frames(`{"error":{"code":429,"message":"slow down"}}`).Body, llm.ErrRateLimit, always, "slow down"},
		{200, `{"error":{"code":401,"message":"who?"}}`, llm.ErrAuth, once, "who?"},
		{200, `{"id":"x","object":"chat.completion"}`, llm.ErrBadReply, thrice, "[llm] base_url"},
		{200, ``, llm.ErrBadReply, thrice, "[llm] base_url"},
		{200, frames(`{]`).Body, llm.ErrBadReply, thrice, "malformed JSON"},
		{200, `data: {"id":"x","cho`, llm.ErrCutStream, always, "cut off"},
	} {
		t.Run(fmt.Sprint(c.status, c.id), func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, model string) {
				s := serve(t, llmtest.Turn{Status: c.status, Body: c.body, Repeat: true})
				_, err := open(t, s.Config(model)).Generate(t.Context(), hello())
				wantError(t, err, c.id, c.says)
				if got := len(s.Requests()); got != c.requests {
					t.Errorf("made %d requests, want %d", got, c.requests)
				}
			})
		})
	}
}

func TestScriptedFailuresKeepTheirKind(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		for _, id := range []llm.ErrorID{llm.ErrAuth, llm.ErrQuota, llm.ErrUnknownModel, llm.ErrRateLimit, llm.ErrServer, llm.ErrOverflow, llm.ErrBadRequest} {
			wantError(t, try(t, serve(t, llmtest.Turn{Fail: id}).Config(model)), id)
		}
		s := serve(t, llmtest.Say("hi"))
		s.SetContextWindow(1)
		wantError(t, try(t, s.Config(model)), llm.ErrOverflow)
	})
}

func TestContentFilter(t *testing.T) {
	for model, body := range map[string]string{
		gpt:    `{"choices":[{"finish_reason":"content_filter"}]}`,
		luna:   `{"type":"response.incomplete","response":{"incomplete_details":{"reason":"content_filter"}}}`,
		claude: `{"type":"message","stop_reason":"refusal"}`,
	} {
		wantError(t, try(t, serve(t, frames(body)).Config(model)), llm.ErrRefused)
	}
}

func TestPartialCallIsRetriedAndNeverReturned(t *testing.T) {
	partial := []string{delta(`"content":"void"`), calls(`{"id":"p","function":{"name":"wipe","arguments":"{\"pa"}}`)}
	cut := llmtest.Turn{Text: "void", Cut: true}.And("wipe", `{"path":"/a/b"}`)
	for name, c := range map[string]struct {
		model string
		turn  llmtest.Turn
		id    llm.ErrorID
	}{
		"broken connection":            {gpt, cut, llm.ErrCutStream},
		"broken connection, Anthropic": {claude, cut, llm.ErrCutStream},
		"broken connection, Responses": {luna, cut, llm.ErrCutStream},
		"clean end":                    {gpt, frames(partial...), llm.ErrCutStream},
		"DONE in mid-call":             {gpt, frames(append(partial, "[DONE]")...), llm.ErrCutStream},
		"error frame":                  {gpt, frames(append(partial, `{"error":{"message":"oops"}}`, stop)...), llm.ErrServer},
		"error as finish reason":       {gpt, frames(append(partial, `{"choices":[{"finish_reason":"error"}]}`)...), llm.ErrServer},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, c.turn, llmtest.Turn{Text: "whole"}.And("look", "{}"))
			req, shown := hello(), ""
			req.OnText = func(text string) { shown += text }
			req.OnRetry = func(r llm.Retry) { shown += fmt.Sprintf("|%s %d/%d|", r.Cause.ID, r.Attempt, r.Limit) }
			reply := generate(t, open(t, s.Config(c.model)), req)
			if shown != "void|"+string(c.id)+" 1/5|whole" || reply.Text != "whole" || len(reply.ToolCalls) != 1 || reply.ToolCalls[0].Name != "look" {
				t.Errorf("showed %q, got %+v", shown, reply)
			}
		})
	}
}

func TestSilentStream(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		cfg := serve(t, llmtest.Turn{Text: "and then", Silent: true}).Config(model)
		cfg.Timeout = 0.5
		wantError(t, try(t, cfg), llm.ErrTimeout, "[llm] timeout")

		ctx, cancel := context.WithCancel(t.Context())
		req := hello()
		req.OnText = func(string) { cancel() }
		if _, err := open(t, serve(t, llmtest.Turn{Text: "hi", Silent: true}).Config(model)).Generate(ctx, req); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

// trickle sends a line every 100 seconds, so many times, and then ends the reply.
func trickle(line string, times int) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		body, w := io.Pipe()
		go func() {
			for range times {
				select {
				case <-time.After(100 * time.Second):
					_, _ = io.WriteString(w, line)
				case <-r.Context().Done():
					w.CloseWithError(r.Context().Err())
					return
				}
			}
			_, _ = io.WriteString(w, frames(stop).Body)
			w.Close()
		}()
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: body}, nil
	})
}

func TestDefaultTimeoutBoundsSilenceOnly(t *testing.T) {
	for name, c := range map[string]struct {
		transport http.RoundTripper
		want      llm.ErrorID
	}{
		"slow text":              {trickle(frames(delta(`"content":"a"`)).Body, 100), ""},
		"slow thinking":          {trickle(frames(delta(`"reasoning_content":"a"`)).Body, 100), ""},
		"some keep-alives":       {trickle(": wait\n\n", 8), ""},
		"keep-alives, no end":    {trickle(": wait\n\n", 100), llm.ErrTimeout},
		"nothing after the head": {trickle("", 4), llm.ErrTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			_, err := open(t, llm.Config{Model: gpt, APIKey: "key", Transport: c.transport}).Generate(t.Context(), hello())
			if llm.IDOf(err) != c.want {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}

func TestEndlessReply(t *testing.T) {
	stream := strings.Repeat(frames(delta(`"reasoning":"`+strings.Repeat("a", 1<<20)+`"`)).Body, 18)
	wantError(t, try(t, llm.Config{Model: gpt, APIKey: "key", Transport: canned(stream)}), llm.ErrBadReply, "16 MiB")
}

func TestRetryAfterIsShownAndCanBeCancelled(t *testing.T) {
	eachProtocol(t, func(t *testing.T, model string) {
		for _, header := range []http.Header{
			{"Retry-After": {"90"}},
			{"Retry-After-Ms": {"90000"}},
			{"Retry-After": {"Wed, 21 Oct 2015 07:29:30 GMT"}, "Date": {"Wed, 21 Oct 2015 07:28:00 GMT"}},
		} {
			s := serve(t, llmtest.Turn{Fail: llm.ErrRateLimit, Header: header})
			ctx, cancel := context.WithCancel(t.Context())
			var got llm.Retry
			req := hello()
			req.OnRetry = func(r llm.Retry) { got = r; cancel() }
			_, err := open(t, s.Config(model)).Generate(ctx, req)
			if !errors.Is(err, context.Canceled) || got.Delay != 90*time.Second || got.Cause.ID != llm.ErrRateLimit || len(s.Requests()) != 1 {
				t.Errorf("%v: got %v after %+v", header, err, got)
			}
		}
		s := serve(t, llmtest.Turn{Fail: llm.ErrRateLimit, Header: http.Header{"Retry-After": {"86400"}}})
		_, err := open(t, s.Config(model)).Generate(t.Context(), hello())
		wantError(t, err, llm.ErrRateLimit, "24h0m0s")
	})
}

func TestBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := llm.Config{Model: gpt, APIKey: "key", RetryMultiplier: 2, RetryMinWait: 3, RetryMaxWait: 12, NumRetries: new(4),
			Transport: canned(frames(`{"error":"busy"}`).Body)}
		var waits []time.Duration
		req, end := hello(), time.Now()
		req.OnRetry = func(r llm.Retry) { waits, end = append(waits, r.Delay), end.Add(r.Delay) }
		_, err := open(t, cfg).Generate(t.Context(), req)
		wantError(t, err, llm.ErrServer, "tried 5 times")
		if len(waits) != 4 || !slices.IsSorted(waits) || waits[0] != 3*time.Second || waits[3] != 12*time.Second || !time.Now().Equal(end) {
			t.Errorf("waited %v", waits)
		}
	})
}

func TestStaleConnectionNeedsNoRetry(t *testing.T) {
	var used sync.Map
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if _, again := used.LoadOrStore(r.RemoteAddr, true); again {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, frames(stop).Body)
	}))
	defer s.Close()
	m := open(t, llm.Config{Model: gpt, BaseURL: s.URL, NumRetries: new(0)})
	for range 3 {
		generate(t, m, hello())
	}
}

func TestWrongAddress(t *testing.T) {
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>Welcome") }))
	defer page.Close()
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	eachProtocol(t, func(t *testing.T, model string) {
		for address, id := range map[string]llm.ErrorID{
			"http://" + deadAddress(t): llm.ErrConnection,
			untrusted.URL:              llm.ErrConnection,
			page.URL:                   llm.ErrBaseURL,
			serve(t).URL + "/v2":       llm.ErrBaseURL,
			"https" + page.URL[4:]:     llm.ErrBaseURL,
		} {
			wantError(t, try(t, llm.Config{Model: model, BaseURL: address}), id, "[llm] base_url")
		}
	})
}

func TestBadProxy(t *testing.T) {
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusProxyAuthRequired) }))
	defer refusing.Close()
	eachProtocol(t, func(t *testing.T, model string) {
		for _, proxy := range []string{deadAddress(t), refusing.Listener.Addr().String()} {
			for scheme, variable := range map[string]string{"http": "HTTP_PROXY", "https": "HTTPS_PROXY"} {
				t.Setenv("NO_PROXY", "none.test")
				t.Setenv(variable, "http://me:proxy-password@"+proxy)
				t.Setenv(strings.ToLower(variable), "")
				err := try(t, llm.Config{Model: model, BaseURL: scheme + "://model.test/v1"})
				wantError(t, err, llm.ErrProxy, variable, proxy)
				if strings.Contains(err.Error(), "proxy-password") {
					t.Error(err)
				}
			}
		}
	})
}
