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

	"github.com/tmaxmax/go-sse"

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

// Attempt is one request and its reply.
type Attempt struct {
	model     *Model
	onText    func(string)
	speech    speech
	size      int
	body      io.ReadCloser
	events    io.Reader
	connected atomic.Bool
	watchdog  *time.Timer
	timeout   time.Duration
	progress  time.Time
}

func (a *Attempt) run(ctx context.Context, body []byte, credential string) (*llm.Reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a.timeout, a.progress = seconds(a.model.Config.Timeout), time.Now()
	a.watchdog = time.AfterFunc(a.timeout, func() { cancel(errSilent) })
	defer a.watchdog.Stop()

	reply, err := a.exchange(ctx, body, credential)
	if _, refused := errors.AsType[*refusal](err); err == nil || refused {
		return reply, err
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

func (a *Attempt) exchange(ctx context.Context, body []byte, credential string) (*llm.Reply, error) {
	m := a.model
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { a.connected.Store(true) }})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, m.Base.JoinPath(m.api.Path).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = m.header(credential)
	// Lets net/http reconnect when the server has closed an idle connection, as llama.cpp
	// does after a stream. A header without a value is not sent.
	req.Header["Idempotency-Key"] = nil
	resp, err := m.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	a.body = resp.Body
	m.reached.Store(true)
	if err := a.findEvents(resp); err != nil {
		return nil, err
	}
	a.speech = m.newSpeech(a.show)
	reply, err := m.api.Read(a)
	if err != nil {
		return nil, err
	}
	a.speech.end()
	reply.Text = a.speech.text.String()
	if a.speech.openedUnseen {
		m.quirks.Or(uint64(opensThinking))
	}
	a.watchdog.Reset(drainTime)
	_, _ = io.CopyN(io.Discard, a.body, maxErrorBody)
	return reply, nil
}

// findEvents sets the stream of events, or returns the refusal that came in its place.
func (a *Attempt) findEvents(resp *http.Response) error {
	body := bufio.NewReader(watched{a})
	if resp.StatusCode/100 != 2 || strings.Contains(resp.Header.Get("Content-Type"), "html") && firstByte(body) == '<' {
		text, _ := io.ReadAll(io.LimitReader(body, maxErrorBody))
		return newRefusal(resp.StatusCode, resp.Header, text)
	}
	if firstByte(body) != '{' {
		a.events = io.MultiReader(body, strings.NewReader("\n\n")) // The blank line ends a last event that lacks one.
		return nil
	}
	// The server ignored "stream". Its whole reply becomes the one event.
	var whole json.RawMessage
	if err := json.NewDecoder(io.LimitReader(body, maxReply)).Decode(&whole); err != nil {
		return malformed(err)
	}
	line := strings.NewReplacer("\n", "", "\r", "").Replace(string(whole))
	a.events = strings.NewReader("data: " + line + "\n\ndata: [DONE]\n\n")
	return nil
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

// End is how a stream ended.
type End struct {
	// Marked says that it ended with [DONE], or with an event that the reader took as the last.
	Marked bool
	// Broken is the error that cut it, if any.
	Broken error
}

// Events decodes each event for add, until that reports the last one or the stream ends.
// An error frame becomes the error.
func Events[T any](a *Attempt, add func(event *T) (last bool)) (End, error) {
	for e, err := range sse.Read(a.events, &sse.ReadConfig{MaxEventSize: 2 * maxReply}) {
		data := bytes.TrimSpace([]byte(e.Data))
		switch {
		case errors.Is(err, bufio.ErrTooLong), a.size > maxReply:
			return End{}, &llm.Error{ID: llm.ErrBadReply, Message: "the model's reply passed the limit of 16 MiB; set [llm] max_output_tokens"}
		case err != nil:
			return End{Broken: err}, nil
		case bytes.HasPrefix(data, []byte("[DONE]")):
			return End{Marked: true}, nil
		case e.Type == "error" || isErrorFrame(data):
			return End{}, Refusal(data)
		case len(data) == 0:
			continue
		}
		var event T
		if err := json.Unmarshal(data, &event); err != nil {
			return End{}, malformed(err)
		}
		if add(&event) {
			return End{Marked: true}, nil
		}
	}
	return End{}, nil
}

func isErrorFrame(data []byte) bool {
	var frame struct{ Error, Object, Type any }
	return bytes.Contains(data, []byte(`"error"`)) && json.Unmarshal(data, &frame) == nil &&
		(frame.Error != nil && frame.Error != "" || frame.Object == "error" || frame.Type == "error")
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

// Text takes more of the reply's text, and shows the caller what is not reasoning.
func (a *Attempt) Text(text string) {
	a.speech.add(text)
	a.Progress(len(text))
}

// Thought returns the reasoning that came within the text, once all of that has come.
func (a *Attempt) Thought() string {
	a.speech.end()
	return a.speech.thought
}

func (a *Attempt) show(text string) {
	if a.onText != nil {
		a.watchdog.Stop() // a slow caller is not a silent server
		a.onText(text)
		a.watchdog.Reset(a.timeout)
	}
}
