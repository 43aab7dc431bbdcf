package registry

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/color"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/picture"
)

// dataURLs checks images on entry, because one bad image in the log would make
// a provider refuse every later request.
func dataURLs(images [][]byte) ([]string, error) {
	if err := checkPixels(images); err != nil {
		return nil, err
	}
	urls := make([]string, len(images))
	for i, data := range images {
		mediaType, err := picture.Check(data)
		if err != nil {
			return nil, fmt.Errorf("image %d: %w", i+1, err)
		}
		urls[i] = "data:" + mediaType + ";base64," + base64.StdEncoding.EncodeToString(data)
	}
	return urls, nil
}

// checkPixels bounds what one result costs to decode, which its size does not show.
func checkPixels(images [][]byte) error {
	const limit = picture.MaxSide * picture.MaxSide
	total := 0
	for _, data := range images {
		size, _, err := image.DecodeConfig(bytes.NewReader(data))
		if err != nil || max(size.Width, size.Height) > picture.MaxSide {
			return nil // picture.Check stops here, and says why.
		}
		pixels := size.Width * size.Height
		if m := size.ColorModel; m == color.RGBA64Model || m == color.NRGBA64Model || m == color.Gray16Model {
			pixels *= 2
		}
		if total += pixels; total > limit {
			return core.Errorf(core.ErrTooLarge, "its images have over %d million pixels in all, counting those of 16-bit images twice; return fewer or smaller ones", limit/1_000_000)
		}
	}
	return nil
}
