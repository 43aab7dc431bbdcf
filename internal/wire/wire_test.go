package wire

import (
	"bytes"
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add(Append(nil, Message{OpHandle, "k", "s", "w", "1", "k", "user", "", "5", "{}"}))
	f.Add([]byte{255, 255, 255, 255, 0})
	f.Fuzz(func(t *testing.T, frame []byte) {
		m, err := Parse(frame)
		if err != nil {
			return
		}
		if again := Append(nil, m); !bytes.Equal(again, frame) || Size(m) != len(frame) {
			t.Fatalf("%q came back as %q", frame, again)
		}
		ParseCall(m)
		ParseHeader(m, 2)
		if fields, err := Open(m); err == nil {
			ParseResult(fields)
		}
	})
}
