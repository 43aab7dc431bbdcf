package mcp

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"

	"github.com/ohfw/ohfw/core"
)

// body returns a response's body, with its messages mended as they are read.
func (remark mender) body(response *http.Response) io.Reader {
	kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if response.StatusCode == http.StatusOK && kind == "text/event-stream" {
		lines := bufio.NewReader(response.Body)
		return &pieces{next: func() ([]byte, error) { return remark.event(lines) }}
	}
	limited := http.MaxBytesReader(nil, response.Body, core.MaxEventSize) // The SDK bounds only events.
	if response.StatusCode != http.StatusOK || kind != "application/json" {
		return limited
	}
	return &pieces{next: func() ([]byte, error) {
		data, err := io.ReadAll(limited)
		if err != nil {
			return nil, err
		}
		// The SDK takes one message from such a body: the answer.
		for _, message := range remark.messages(data) {
			if fieldsOf(message)["method"] == nil {
				return message, io.EOF
			}
		}
		return data, io.EOF
	}}
}

// event reads and mends one server-sent event. Its other fields, such as id and
// retry, pass unchanged. So does an event that is too long, for the SDK to refuse.
func (remark mender) event(lines *bufio.Reader) ([]byte, error) {
	raw, err := readEvent(lines)
	if len(raw) > core.MaxEventSize {
		return raw, err
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	var others, data []byte
	name := "message"
	for line := range bytes.Lines(raw) {
		line = bytes.TrimRight(line, "\r\n")
		key, value, _ := bytes.Cut(line, []byte(":"))
		switch {
		case string(key) == "data":
			data = append(append(data, value...), '\n')
		case len(line) > 0:
			others = append(append(others, line...), '\n')
		}
		value = bytes.TrimSpace(value)
		if string(key) == "event" && len(value) > 0 {
			name = string(value)
		}
	}
	data = bytes.TrimSpace(data)
	if name != "message" || len(data) == 0 {
		return raw, err
	}
	mended := others
	for _, message := range remark.messages(data) {
		mended = append(append(append(mended, "data: "...), message...), "\n\n"...)
	}
	return append(mended, '\n'), err
}

// readEvent reads up to and including a blank line, or until it is past the limit.
func readEvent(lines *bufio.Reader) (raw []byte, err error) {
	for len(raw) <= core.MaxEventSize {
		piece, err := lines.ReadSlice('\n')
		startsLine := len(raw) == 0 || raw[len(raw)-1] == '\n'
		raw = append(raw, piece...)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil || startsLine && len(bytes.TrimRight(piece, "\r\n")) == 0 {
			return raw, err
		}
	}
	return raw, nil
}

// pieces reads what next returns, until that comes with an error.
type pieces struct {
	next   func() ([]byte, error)
	unread []byte
	err    error
}

func (p *pieces) Read(into []byte) (int, error) {
	for len(p.unread) == 0 {
		if p.err != nil {
			return 0, p.err
		}
		p.unread, p.err = p.next()
	}
	n := copy(into, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}
