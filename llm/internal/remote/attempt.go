package remote

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ohfw/ohfw/llm"
)

const (
	maxReply     = 16 << 20
	maxErrorBody = 64 << 10
	// keepAlives is for how many timeouts a server may send nothing but keep-alives.
	keepAlives = 3
	// drainTime is the wait for the end of a finished stream, which frees its connection for reuse.
	drainTime = 100 * time.Millisecond
)

var (
	errSilent = errors.New("no answer in time")
	// ErrCut is for a stream that ends before the reply does.
	ErrCut = errors.New("the stream ended early")
	// ErrFiltered is for a reply that the provider withheld.
	ErrFiltered = errors.New("the provider's content filter stopped the reply")
)

// BadReply is for a reply that breaks the protocol. It says what the reply has.
type BadReply string

func (b BadReply) Error() string { return string(b) }

// Attempt is one request and its reply. It is the SDK's HTTP client.
type Attempt struct {
	BaseURL string
	// Key is the credential, if any, and Bearer says that it is an OAuth token.
	Key    string
	Bearer bool

	model     *Model
	onText    func(string)
	text      strings.Builder
	size      int
	body      io.ReadCloser
	connected atomic.Bool
	watchdog  *time.Timer
	timeout   time.Duration
	progress  time.Time
}

func (a *Attempt) run(ctx context.Context, body []byte) (*llm.Reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a.timeout, a.progress = seconds(a.model.Config.Timeout), time.Now()
	a.watchdog = time.AfterFunc(a.timeout, func() { cancel(errSilent) })
	defer a.watchdog.Stop()

	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { a.connected.Store(true) }})
	reply, err := a.model.api.Stream(ctx, a, body)
	if a.body != nil {
		defer func() { _ = a.body.Close() }()
	}
	if err == nil {
		a.watchdog.Reset(drainTime)
		_, _ = io.CopyN(io.Discard, a.body, maxErrorBody)
		reply.Text = a.text.String()
		return reply, nil
	}
	if _, refused := errors.AsType[*refusal](err); refused {
		return nil, err
	}
	if errors.Is(context.Cause(ctx), errSilent) {
		err = errSilent
		if a.connected.Load() {
			return nil, err
		}
	}
	if a.body == nil {
		return nil, a.model.networkError(err, a.model.Base, "[llm] base_url", a.connected.Load())
	}
	return nil, err
}

// Do sends the request. It returns a response only if that is a stream of events; the
// attempt closes it.
func (a *Attempt) Do(req *http.Request) (*http.Response, error) {
	if query := a.model.Base.RawQuery; query != "" {
		req.URL.RawQuery = query
	}
	// Lets net/http reconnect when the server has closed an idle connection, as llama.cpp
	// does after a stream. A header without a value is not sent.
	req.Header["Idempotency-Key"] = nil
	resp, err := a.model.client.Do(req)
	if err != nil {
		return nil, err
	}
	a.body = resp.Body
	a.model.reached.Store(true)
	body := bufio.NewReader(watched{a})
	if resp.StatusCode/100 != 2 || strings.Contains(resp.Header.Get("Content-Type"), "html") && firstByte(body) == '<' {
		text, _ := io.ReadAll(io.LimitReader(body, maxErrorBody))
		return nil, newRefusal(resp.StatusCode, resp.Header, text)
	}
	// The blank line ends a last event that lacks one.
	events := io.MultiReader(body, strings.NewReader("\n\n"))
	if firstByte(body) == '{' {
		// The server ignored "stream". Its whole reply becomes the one event.
		var whole json.RawMessage
		if err := json.NewDecoder(io.LimitReader(body, maxReply)).Decode(&whole); err != nil {
			return nil, malformed(err)
		}
		line := bytes.ReplaceAll(bytes.ReplaceAll(whole, []byte("\n"), nil), []byte("\r"), nil)
		events = strings.NewReader("data: " + string(line) + "\n\ndata: [DONE]\n\n")
	}
	resp.Body = io.NopCloser(events)
	return resp, nil
}

// firstByte skips white space and a byte-order mark, and peeks at what follows.
func firstByte(r *bufio.Reader) byte {
	for {
		next, err := r.Peek(1)
		if err != nil {
			return 0
		}
		if strings.IndexByte(" \t\r\n\xef\xbb\xbf", next[0]) < 0 {
			return next[0]
		}
		_, _ = r.Discard(1)
	}
}

// watched is the response body. Bytes put the timeout off, but not for ever.
type watched struct{ *Attempt }

func (w watched) Read(p []byte) (int, error) {
	n, err := w.body.Read(p)
	if n > 0 && time.Since(w.progress)/keepAlives < w.timeout {
		w.watchdog.Reset(w.timeout)
	}
	return n, err
}

// Decode reads the data of one event into v, and reports whether that is the mark
// [DONE] instead. An error frame becomes the error.
func (a *Attempt) Decode(kind string, data []byte, v any) (done bool, err error) {
	if data = bytes.TrimSpace(data); bytes.HasPrefix(data, []byte("[DONE]")) {
		return true, nil
	}
	if kind == "error" || isErrorFrame(data) {
		return false, Refusal(data)
	}
	if a.size > maxReply {
		return false, &llm.Error{ID: llm.ErrBadReply, Message: "the model's reply passed the limit of 16 MiB; set [llm] max_output_tokens"}
	}
	if err := json.Unmarshal(data, v); err != nil && len(data) > 0 {
		return false, malformed(err)
	}
	return false, nil
}

func isErrorFrame(data []byte) bool {
	var frame struct{ Error, Object any }
	return bytes.Contains(data, []byte(`"error"`)) && json.Unmarshal(data, &frame) == nil &&
		(frame.Error != nil && frame.Error != "" || frame.Object == "error")
}

func malformed(err error) error {
	syntax, _ := errors.AsType[*json.SyntaxError](err)
	if errors.Is(err, io.ErrUnexpectedEOF) || syntax != nil && strings.HasPrefix(syntax.Error(), "unexpected end") {
		return ErrCut
	}
	return BadReply(fmt.Sprintf("malformed JSON (%v)", err))
}

// Progress counts bytes of the reply, as opposed to keep-alives.
func (a *Attempt) Progress(n int) {
	if n > 0 {
		a.size += n
		a.progress = time.Now()
		a.watchdog.Reset(a.timeout)
	}
}

// Text adds to the reply's text, and shows it to the caller.
func (a *Attempt) Text(text string) {
	a.text.WriteString(text)
	if text != "" && a.onText != nil {
		a.watchdog.Stop() // a slow caller is not a silent server
		a.onText(text)
	}
	a.Progress(len(text))
}
