package textfile

import (
	"bufio"
	"bytes"
	"io"
)

// Lines returns a scanner of lines of up to limit bytes. Unlike bufio's default,
// it does not search a long line's start again each time more of it arrives.
func Lines(r io.Reader, limit int) *bufio.Scanner {
	lines, searched := bufio.NewScanner(r), 0
	lines.Buffer(nil, limit)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched = 0
		return bufio.ScanLines(data, atEOF)
	})
	return lines
}
