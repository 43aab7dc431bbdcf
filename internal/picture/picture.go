// Package picture checks that an image is one that model providers accept.
package picture

import (
	"bytes"
	"errors"
	"image"
	_ "image/gif" // the formats that they accept
	_ "image/jpeg"
	_ "image/png"
	"slices"

	_ "golang.org/x/image/webp" // and the last of them
)

// MaxSide is the most pixels that a side may have.
const MaxSide = 8000

// Check decodes an image whole, and returns its media type.
func Check(data []byte) (string, error) {
	size, format, err := image.DecodeConfig(bytes.NewReader(data))
	switch {
	case err != nil || !slices.Contains([]string{"png", "jpeg", "gif", "webp"}, format):
		return "", errors.New("it is not a PNG, JPEG, GIF or WebP file")
	case max(size.Width, size.Height) > MaxSide:
		return "", errors.New("it is over 8000 pixels a side")
	}
	if _, _, err := image.Decode(bytes.NewReader(data)); err != nil {
		return "", errors.New("the file is damaged")
	}
	return "image/" + format, nil
}
