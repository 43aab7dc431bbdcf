package process

import (
	"os"

	"github.com/ohfw/ohfw/plugins/internal/guest"
)

// image is the host's own copy of a program. The bytes that are hashed are the
// bytes that run, whatever happens to the file.
type image struct{ file *os.File }

func loadImage(cfg *Config) (*image, error) {
	im, err := newImage(cfg.Name)
	if err != nil {
		return nil, guest.Crashed("its program cannot be copied: %v", err)
	}
	entry := guest.Entry{What: "program", Path: cfg.Path, Held: cfg.Held, Digest: cfg.Digest, Limit: MaxProgramSize}
	if _, err := entry.Copy(im.file); err != nil {
		im.close()
		return nil, err
	}
	if err := im.seal(); err != nil {
		im.close()
		return nil, guest.Crashed("its program cannot be copied: %v", err)
	}
	return im, nil
}
