package stream

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"unsafe"

	"github.com/ohfw/ohfw/core"
)

// Reads start small, for seeks, and double up to chunkSize.
const (
	probeSize = 2 << 10
	chunkSize = 64 << 10
)

// lineReader reads a log file that may be growing. Ids rise with the offset, so
// it finds an event by bisection and needs no index.
type lineReader struct {
	file   *os.File
	offset int64 // where the next line starts
	next   int64 // the id that belongs there

	// How the file ended at the last read: in part of a line, or in a whole
	// event without its newline.
	torn         string
	unterminated bool
}

func (r *lineReader) close() { _ = r.file.Close() }

// isAt reports whether path still names the reader's file.
func (r *lineReader) isAt(path string) bool {
	opened, _ := r.file.Stat()
	named, _ := os.Stat(path)
	return os.SameFile(opened, named)
}

// lines yields each line from offset on, with its newline if it has one, and where it starts.
func (r *lineReader) lines(offset int64, yield func(line string, start int64) bool) error {
	for size := probeSize; ; {
		// Events share memory with the chunk, so each chunk is new.
		buf := make([]byte, size)
		n, err := r.file.ReadAt(buf, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		chunk, atEnd := unsafe.String(&buf[0], n), n < size
		if !atEnd {
			chunk = chunk[:strings.LastIndexByte(chunk, '\n')+1]
		}
		for line := range strings.Lines(chunk) {
			if !yield(line, offset) {
				return nil
			}
			offset += int64(len(line))
		}
		switch {
		case atEnd:
			return nil
		case chunk != "":
			size = min(2*size, chunkSize)
		case size > core.MaxEventSize:
			return r.damage(offset, errors.New("the line is over the limit of 16 MiB for one event"))
		default:
			size = min(4*size, core.MaxEventSize+probeSize)
		}
	}
}

// scan yields each event from offset on, and where its line starts and ends.
// If partial is set, offset may be inside a line, and scan starts at the next.
func (r *lineReader) scan(offset int64, partial bool, yield func(e core.Event, start, end int64) bool) error {
	if partial = partial && offset > 0; partial {
		offset--
	}
	var fault error
	r.torn = ""
	err := r.lines(offset, func(line string, start int64) bool {
		if partial {
			partial = false
			return true
		}
		end, whole := start+int64(len(line)), line[len(line)-1] == '\n'
		e, err := core.ParseEvent(strings.TrimPrefix(line, "\uFEFF"))
		switch {
		case err == nil:
			r.unterminated = !whole
			return yield(e, start, end)
		case strings.TrimSpace(line) == "":
			return true
		case whole:
			fault = r.damage(start, err)
		default:
			r.torn = line
		}
		return false
	})
	return errors.Join(err, fault)
}

// events yields the events from the reader's place on whose id is at least from.
func (r *lineReader) events(ctx context.Context, from int64, yield func(core.Event) bool) error {
	var fault error
	err := r.scan(r.offset, false, func(e core.Event, start, end int64) bool {
		if e.ID != r.next {
			fault = r.damage(start, fmt.Errorf("the event has id %d where %d belongs", e.ID, r.next))
		} else if e.ID%1024 == 0 {
			fault = ctx.Err()
		}
		if fault != nil {
			return false
		}
		r.offset, r.next = end, r.next+1
		return e.ID < from || yield(e)
	})
	return errors.Join(err, fault)
}

// seek moves to the event with the given id, or to shortly before it.
func (r *lineReader) seek(id int64) error {
	high, err := r.file.Seek(0, io.SeekEnd)
	for err == nil && r.next < id && high-r.offset > probeSize {
		middle := r.offset + (high-r.offset)/2
		if met, start := r.probe(middle); met <= id && met >= r.next {
			r.offset, r.next = start, met
		} else {
			high = middle
		}
	}
	return err
}

// probe returns the id of the first event that starts at offset or later, and where
// that is. It holds no long line in memory. Damage gives [core.NoID], and matters
// only if it is among the events read.
func (r *lineReader) probe(offset int64) (id, start int64) {
	rest := bufio.NewReaderSize(io.NewSectionReader(r.file, offset-1, math.MaxInt64-offset), probeSize)
	start = offset - 1
	for err := bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var skipped []byte
		skipped, err = rest.ReadSlice('\n')
		start += int64(len(skipped))
		if start-offset > probeSize { // The line is long, so larger reads pay.
			rest = bufio.NewReaderSize(rest, chunkSize)
		}
	}
	head, _ := rest.Peek(probeSize)
	if len(head) == probeSize && bytes.IndexByte(head, '\n') < 0 {
		if _, err := fmt.Sscanf(string(head), `{"id":%d,`, &id); err == nil {
			return id, start
		}
	}
	id = core.NoID
	_ = r.scan(start, false, func(e core.Event, at, _ int64) bool {
		id, start = e.ID, at
		return false
	})
	return id, start
}

// count returns the id that follows the last event in a file of the given size.
func (r *lineReader) count(size int64) (int64, error) {
	for window, n := int64(probeSize), int64(0); ; window *= 4 {
		err := r.scan(max(size-window, 0), true, func(e core.Event, _, _ int64) bool {
			n = e.ID + 1
			return true
		})
		if err != nil || n > 0 || window >= size {
			return n, err
		}
	}
}

// damage returns an error that names the line at offset.
func (r *lineReader) damage(offset int64, cause error) error {
	var lines lineCounter
	_, _ = io.Copy(&lines, io.NewSectionReader(r.file, 0, offset))
	return fmt.Errorf("%s:%d: the log is damaged: %w; the file is unchanged, so repair that line or restore a copy", r.file.Name(), lines+1, cause)
}

type lineCounter int

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte{'\n'}))
	return len(p), nil
}
