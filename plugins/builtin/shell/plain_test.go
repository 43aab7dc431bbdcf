package shell

import (
	"bytes"
	"testing"
)

func FuzzPlainText(f *testing.F) {
	f.Add([]byte("\x1b[1;31mred\x1b[0m\r\n\x1b]0;title\x1b\\a\rb\x1b(B"), 7)
	f.Add([]byte("plain\n\n\té"), 3)
	f.Fuzz(func(t *testing.T, data []byte, cut int) {
		cut = int(uint(cut) % uint(len(data)+1))
		var whole, split plainText
		want := whole.filter(bytes.Clone(data))
		got := append(split.filter(bytes.Clone(data[:cut])), split.filter(bytes.Clone(data[cut:]))...)
		const special = "\x1b\r\a\b"
		if !bytes.Equal(got, want) || bytes.ContainsAny(got, special) || !bytes.ContainsAny(data, special) && !bytes.Equal(got, data) {
			t.Errorf("%q gave %q whole and %q split", data, want, got)
		}
	})
}

func FuzzReports(f *testing.F) {
	f.Add([]byte("1 0 /a b\x00exit 0 /\x00junk\x002 -1 /\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		reports := make(chan report, len(data))
		readReports(bytes.NewReader(data), reports)
		close(reports)
		for r := range reports {
			if r.code < 0 || r.code > 255 || !bytes.Contains(data, []byte(r.dir+"\x00")) {
				t.Errorf("%q gave %+v", data, r)
			}
		}
	})
}
