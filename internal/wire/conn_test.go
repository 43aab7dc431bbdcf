package wire_test

import (
	"bytes"
	"testing"

	"github.com/ohfw/ohfw/internal/wire"
)

func FuzzConn(f *testing.F) {
	f.Add([]byte("\x06\x00\x00\x00\x02\x00\x00\x00ok\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var again bytes.Buffer
		in, out := wire.NewConn(bytes.NewBuffer(data)), wire.NewConn(&again)
		for m, err := in.Receive(); err == nil; m, err = in.Receive() {
			if err := out.Send(m); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.HasPrefix(data, again.Bytes()) {
			t.Errorf("sent %q", again.Bytes())
		}
	})
}
