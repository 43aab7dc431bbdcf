package stream

import (
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/secret"
)

// KindProgress is the kind of the passing text that [Stream.Progress] shows.
// Such events have the id [core.NoID] and are never stored.
const KindProgress = "progress"

// keptProgress is how many bytes of an open action's progress are kept.
const keptProgress = 8 << 10

// Progress returns a writer of passing text, such as a command's output or a
// model's reply as it arrives. Readers that asked for progress get each piece as
// the Content of a copy of like, in its place among the events. Secrets are masked
// across writes. Close the writer when the text ends.
func (s *Stream) Progress(like core.Event) io.WriteCloser {
	like.ID, like.Action, like.Observation = core.NoID, "", KindProgress
	p := &progress{stream: s, like: like}
	p.masked = s.cfg.Secrets.NewWriter((*maskedProgress)(p))
	return p
}

// Reported returns the end of the progress so far about an action that awaits its answer.
func (s *Stream) Reported(action int64) string {
	s.writing.Lock()
	defer s.writing.Unlock()
	text := s.reported[action]
	if len(text) > keptProgress {
		return "[…]" + strings.ToValidUTF8(string(text[len(text)-keptProgress:]), "")
	}
	return string(text)
}

// keep adds to what Reported returns.
func (s *Stream) keep(action int64, text []byte) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if _, open := slices.BinarySearch(s.open, action); !open {
		return
	}
	kept := append(s.reported[action], text[max(len(text)-keptProgress-1, 0):]...)
	if len(kept) > 2*keptProgress {
		kept = slices.Delete(kept, 0, len(kept)-keptProgress-1)
	}
	s.reported[action] = kept
}

type progress struct {
	stream *Stream
	like   core.Event

	mu     sync.Mutex
	masked *secret.Writer
}

func (p *progress) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.masked.Write(text)
}

func (p *progress) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.masked.Flush()
}

// maskedProgress takes the text once it is masked.
type maskedProgress progress

func (p *maskedProgress) Write(text []byte) (int, error) {
	s, e := p.stream, p.like
	if e.Content = string(text); e.About.Valid {
		s.keep(e.About.ID, text)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offer(&e)
	return len(text), nil
}
