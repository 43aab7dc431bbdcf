package registry

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	_ "image/gif"  // formats that models accept
	_ "image/jpeg" //
	_ "image/png"  //

	_ "golang.org/x/image/webp" //
)

// maxImageSide is the most that model providers accept.
const maxImageSide = 8000

// dataURLs checks images by decoding them, because one bad image in the log
// would make a provider refuse every later request.
func dataURLs(images [][]byte) ([]string, error) {
	urls := make([]string, len(images))
	for i, data := range images {
		config, format, err := image.DecodeConfig(bytes.NewReader(data))
		if err == nil && max(config.Width, config.Height) > maxImageSide {
			return nil, fmt.Errorf("image %d is %d×%d pixels, over the limit of %d a side", i+1, config.Width, config.Height, maxImageSide)
		}
		if err == nil {
			_, _, err = image.Decode(bytes.NewReader(data))
		}
		if err != nil {
			return nil, fmt.Errorf("image %d is not a whole PNG, JPEG, GIF or WebP file: %w", i+1, err)
		}
		urls[i] = "data:image/" + format + ";base64," + base64.StdEncoding.EncodeToString(data)
	}
	return urls, nil
}
