// Package output bounds text that is shown to a model: it keeps the head and the
// tail, and puts the whole into a spill file.
package output

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/ohfw/ohfw/internal/secret"
)

// Limit is the default number of characters to keep.
const Limit = 30_000

// Config describes how text is bounded. The zero Config masks and spills nothing.
type Config struct {
	// Limit counts characters, the remark about what was cut included.
	Limit   int
	Secrets *secret.Set
	// SpillDir, if set, receives a file for each text that is cut.
	SpillDir string
	// Live, if set, gets each piece of text as it arrives, masked and valid.
	// It must not use the Writer.
	Live func(text string)
}

// Clip returns text as a [Writer] would. Clipping twice changes nothing more.
func (c Config) Clip(text string) string {
	w := c.NewWriter()
	if len(text) <= w.config.Limit && c.Live == nil {
		return clip(c.Secrets.Hide(valid(text)), w.config.Limit)
	}
	for ; len(text) > chunk; text = text[chunk:] {
		_, _ = io.WriteString(w, text[:chunk])
	}
	_, _ = io.WriteString(w, text)
	return w.Finish()
}

// Clip returns the head and tail of a text of over limit characters, without a spill file.
func Clip(text string, limit int) string { return Config{Limit: limit}.Clip(text) }

const chunk = 64 << 10

// Writer collects text in bounded memory. It never fails, and is safe for
// concurrent use. End each text with Finish, which closes its spill file.
type Writer struct {
	config Config

	mu      sync.Mutex
	masker  *secret.Writer
	partial string // the start of a character
	head    []byte // all of the text, until it passes the limit
	tail    []byte // its end, from then on
	chars   int
	spill   *spill // set once the text has passed the limit
}

// NewWriter returns an empty Writer.
func (c Config) NewWriter() *Writer {
	if c.Limit <= 0 {
		c.Limit = Limit
	}
	w := &Writer{config: c}
	w.masker = c.Secrets.NewWriter(masked{w})
	return w
}

func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.masker.Write(p)
}

// masked receives what the masker lets through.
type masked struct{ *Writer }

func (w masked) Write(p []byte) (int, error) { return w.WriteString(string(p)) }

func (w masked) WriteString(piece string) (int, error) {
	text := w.partial + piece
	whole := len(text)
	for i := whole - 1; i >= max(0, len(text)-utf8.UTFMax); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRuneInString(text[i:]) {
				whole = i
			}
			break
		}
	}
	w.add(valid(text[:whole]))
	w.partial = strings.Clone(text[whole:])
	return len(piece), nil
}

func valid(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return string([]rune(text))
}

func (w *Writer) add(text string) {
	if text == "" {
		return
	}
	if w.config.Live != nil {
		w.config.Live(text)
	}
	w.chars += utf8.RuneCountInString(text)
	if w.chars <= w.config.Limit {
		w.head = append(w.head, text...)
		return
	}
	if w.spill == nil {
		w.spill = newSpill(w.config.SpillDir)
		w.spill.write(string(w.head))
		w.tail = append(w.tail, w.head...)
		w.head = append(w.head, first(text, w.config.Limit)...)
	}
	w.spill.write(text)
	keep := w.config.Limit * utf8.UTFMax
	if w.tail = append(w.tail, text[max(0, len(text)-keep):]...); len(w.tail) > 2*keep {
		w.tail = append(w.tail[:0], w.tail[len(w.tail)-keep:]...)
	}
}

// Cut reports whether the text so far is over the limit.
func (w *Writer) Cut() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.spill != nil
}

// Tail returns the text so far, or its end if it is over the limit.
func (w *Writer) Tail() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.spill == nil {
		return string(w.head)
	}
	return last(string(w.tail), w.config.Limit)
}

// Take returns the text so far and starts anew. The text is taken to go on, so
// the start of a secret or of a character waits for the next Take.
func (w *Writer) Take() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.take()
}

func (w *Writer) take() string {
	text := string(w.head)
	if w.spill != nil {
		text = join(text, string(w.tail), w.chars, w.config.Limit, w.spill.close())
	}
	w.head, w.tail, w.chars, w.spill = nil, nil, 0, nil
	return text
}

// Finish is Take for a text that has ended.
func (w *Writer) Finish() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.masker.Flush()
	w.add(valid(w.partial))
	w.partial = ""
	return w.take()
}

// clip cuts valid text that masking has made longer.
func clip(text string, limit int) string {
	if len(text) > limit {
		if chars := utf8.RuneCountInString(text); chars > limit {
			return join(text, text, chars, limit, "")
		}
	}
	return text
}

func join(head, tail string, chars, limit int, where string) string {
	remark := func(cut int) string { return fmt.Sprintf("\n[... %d characters cut%s ...]\n", cut, where) }
	room := limit - utf8.RuneCountInString(remark(chars))
	if room <= 0 {
		return first(head, limit)
	}
	return strings.Join([]string{first(head, room/2), remark(chars - room), last(tail, room-room/2)}, "")
}

// first returns the first n characters of text.
func first(text string, n int) string {
	for i := range text {
		if n--; n < 0 {
			return text[:i]
		}
	}
	return text
}

// last returns the last n characters of text.
func last(text string, n int) string {
	i := len(text)
	for ; n > 0 && i > 0; n-- {
		_, size := utf8.DecodeLastRuneInString(text[:i])
		i -= size
	}
	return text[i:]
}
