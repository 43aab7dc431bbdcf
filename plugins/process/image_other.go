//go:build !linux

package process

import (
	"errors"
	"os"
	"os/exec"
)

// newImage makes an empty file that only this user can change.
func newImage(name string) (*image, error) {
	file, err := os.CreateTemp("", "ohfw-"+name+"-")
	return &image{file}, err
}

func (im *image) seal() error { return errors.Join(im.file.Chmod(0o500), im.file.Close()) }

func (im *image) command(cfg *Config, control *os.File) *exec.Cmd {
	cmd := exec.Command(im.file.Name(), cfg.Path)
	cmd.ExtraFiles = []*os.File{control}
	return cmd
}

func (im *image) close() { _, _ = im.file.Close(), os.Remove(im.file.Name()) }
