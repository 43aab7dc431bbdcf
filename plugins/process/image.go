package process

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"

	"github.com/ohfw/ohfw/core"
)

// image is the host's own copy of a program. The bytes that are hashed are the
// bytes that run, whatever happens to the file.
type image struct{ file *os.File }

func loadImage(cfg *Config) (*image, error) {
	info, err := os.Stat(cfg.Path)
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New(cfg.Path + " is not a regular file")
	}
	if err == nil && info.Size() > MaxProgramSize {
		return nil, core.Errorf(core.ErrTooLarge, "%s is %d bytes, over the limit of %dMiB for a program; build it smaller", cfg.Path, info.Size(), MaxProgramSize>>20)
	}
	var source *os.File
	if err == nil {
		source, err = os.Open(cfg.Path)
	}
	if err != nil {
		return nil, crashed("its program cannot be read: %v; build it, or correct entry in its plugin.toml", err)
	}
	defer source.Close()
	hash := sha256.New()
	im, err := newImage(cfg.Name, io.TeeReader(io.LimitReader(source, MaxProgramSize), hash))
	if err != nil {
		return nil, crashed("its program cannot be copied: %v", err)
	}
	if digest := hex.EncodeToString(hash.Sum(nil)); cfg.Digest != "" && digest != cfg.Digest {
		im.close()
		return nil, crashed("%s has changed: its SHA-256 is %s, not %s; if you trust the change, install the plugin again", cfg.Path, digest, cfg.Digest)
	}
	return im, nil
}
