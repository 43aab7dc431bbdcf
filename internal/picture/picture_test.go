package picture_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"image"
	"image/png"
	"runtime"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/picture"
)

// claim returns a PNG file of one pixel whose header says that it is a square of this side.
func claim(t *testing.T, pixel image.Image, side uint32) []byte {
	var file bytes.Buffer
	if err := png.Encode(&file, pixel); err != nil {
		t.Fatal(err)
	}
	data := file.Bytes()
	binary.BigEndian.PutUint32(data[16:], side)
	binary.BigEndian.PutUint32(data[20:], side)
	binary.BigEndian.PutUint32(data[29:], crc32.ChecksumIEEE(data[12:29]))
	return data
}

var one = image.Rect(0, 0, 1, 1)

func TestCostlyImagesAreNotDecoded(t *testing.T) {
	for name, data := range map[string][]byte{
		"16-bit": claim(t, image.NewNRGBA64(one), 8000),
		"progressive": []byte("\xff\xd8\xff\xc2\x00\x11\x08\x1f\x40\x1f\x40\x03\x01\x11\x00\x02\x11\x00\x03\x11\x00" +
			"\xff\xda\x00\x0c\x03\x01\x00\x02\x00\x03\x00\x00\x00\x00"),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := picture.Check(data)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, core.ErrTooLarge) || used > 1<<20 {
			t.Errorf("%s: %v, after allocating %d bytes", name, err, used)
		}
	}
}

func TestAlbum(t *testing.T) {
	small, damaged := claim(t, image.NewGray(one), 1), claim(t, image.NewGray(one), 6000)
	album := picture.Album{MaxBytes: 1 << 20}
	refuses := func(data []byte, why string) {
		t.Helper()
		if err := album.Add(data); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want %q", err, why)
		}
	}
	refuses([]byte("text"), "not a PNG")
	refuses(claim(t, image.NewGray(one), 8001), "8000 pixels a side")
	refuses(damaged, "damaged")
	refuses(damaged, "64 million pixels")
	refuses(make([]byte, 1<<20+1), "1 MiB")
	for range 20 {
		if err := album.Add(small); err != nil {
			t.Fatal(err)
		}
	}
	if refuses(small, "20 images"); len(album.Files) != 20 {
		t.Errorf("%d images were kept", len(album.Files))
	}
}
