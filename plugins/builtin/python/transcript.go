package python

import (
	"bytes"
	"sync"

	"github.com/ohfw/ohfw/internal/output"
)

// transcript collects a kernel's output, in which a mark ends each cell's part.
// What threads and processes print between cells goes with the next.
type transcript struct {
	mark   []byte
	marked chan struct{} // gets a token at each mark

	mu       sync.Mutex
	writer   *output.Writer
	held     []byte // what may be the start of a mark
	finished string
	progress func(string)
}

// remarkRoom is the part of an answer that output leaves to remarks.
const remarkRoom = 1000

func newTranscript(config output.Config, mark string) *transcript {
	t := &transcript{mark: []byte(mark), marked: make(chan struct{}, 1)}
	config.Limit = output.Limit - remarkRoom
	config.Live = func(text string) {
		if t.progress != nil {
			t.progress(text)
		}
	}
	t.writer = config.NewWriter()
	return t
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := append(t.held, p...)
	if before, after, found := bytes.Cut(text, t.mark); found {
		_, _ = t.writer.Write(before)
		text = after
		select {
		case t.marked <- struct{}{}:
		default:
		}
	}
	end := len(text)
	if i := bytes.LastIndexByte(text, t.mark[0]); i >= 0 && bytes.HasPrefix(t.mark, text[i:]) {
		end = i
	}
	_, _ = t.writer.Write(text[:end])
	t.held = append(text[:0], text[end:]...)
	return len(p), nil
}

// watch passes output to progress until the next take, starting with what is waiting.
func (t *transcript) watch(progress func(string)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if waiting := t.writer.Tail(); waiting != "" {
		progress(waiting)
	}
	t.progress = progress
}

// flush closes any spill file, and keeps the text for a take that is still to come.
func (t *transcript) flush() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.finished += t.writer.Finish()
}

// take returns the output since the last take.
func (t *transcript) take() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := t.finished + t.writer.Finish()
	t.finished, t.progress = "", nil
	return text
}
