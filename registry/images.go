package registry

import (
	"encoding/base64"
	"fmt"

	"github.com/ohfw/ohfw/internal/picture"
)

// dataURLs checks images on entry, because one bad image in the log would make
// a provider refuse every later request.
func dataURLs(images [][]byte) ([]string, error) {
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
