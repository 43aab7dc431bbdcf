// Package picture checks that an image is one that model providers accept.
package picture

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	_ "image/gif" // the formats that they accept
	_ "image/jpeg"
	_ "image/png"
	"slices"

	_ "golang.org/x/image/webp" // and the last of them

	"github.com/ohfw/ohfw/core"
)

const (
	// MaxSide is the most pixels that a side may have.
	MaxSide   = 8000
	maxPixels = MaxSide * MaxSide
	maxImages = 20
)

// Check is [Budget.Check] for a single image.
func Check(data []byte) (mediaType string, err error) { return new(Budget).Check(data) }

// Budget bounds what the images of one result cost to decode, which the sizes
// of their files do not show. The zero Budget is unspent.
type Budget struct{ pixels int }

// Check decodes an image whole, and returns its media type. One whose header
// asks for more than is left is refused before that, with [core.ErrTooLarge].
func (b *Budget) Check(data []byte) (mediaType string, err error) {
	header, format, err := image.DecodeConfig(bytes.NewReader(data))
	switch {
	case err != nil || !slices.Contains([]string{"png", "jpeg", "gif", "webp"}, format):
		return "", errors.New("it is not a PNG, JPEG, GIF or WebP file")
	case max(header.Width, header.Height) > MaxSide:
		return "", fmt.Errorf("it is over %d pixels a side", MaxSide)
	}
	pixels := header.Width * header.Height
	if m := header.ColorModel; m == color.RGBA64Model || m == color.NRGBA64Model || m == color.Gray16Model {
		pixels *= 2
	} else if format == "jpeg" && bytes.Contains(data, []byte("\xff\xc2\x00")) {
		pixels *= 4 // That starts a progressive frame, whose coefficients are all held at once.
	}
	if b.pixels+pixels > maxPixels {
		return "", core.Errorf(core.ErrTooLarge, "images may have %d million pixels in all, counting those of a 16-bit image twice "+
			"and of a progressive JPEG four times; use fewer or smaller ones", maxPixels/1_000_000)
	}
	b.pixels += pixels // A damaged file costs as much.
	if _, _, err := image.Decode(bytes.NewReader(data)); err != nil {
		return "", errors.New("the file is damaged")
	}
	return "image/" + format, nil
}

// Album collects the images of one result. It keeps only those that the host
// accepts, as one that it refuses would fail the whole result.
type Album struct {
	MaxBytes int // of all files
	Files    [][]byte

	bytes  int
	budget Budget
}

// Add keeps an image, or says why not.
func (a *Album) Add(data []byte) error {
	if len(a.Files) == maxImages || a.bytes+len(data) > a.MaxBytes {
		return fmt.Errorf("a result may have %d images and %d MiB of them", maxImages, a.MaxBytes>>20)
	}
	_, err := a.budget.Check(data)
	if err == nil {
		a.Files, a.bytes = append(a.Files, data), a.bytes+len(data)
	}
	return err
}
