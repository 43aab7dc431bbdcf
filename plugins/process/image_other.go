//go:build !linux

package process

import (
	"errors"
	"io"
	"os"
	"os/exec"
)

// newImage copies a program to a file that only this user can change.
func newImage(name string, program io.Reader) (*image, error) {
	file, err := os.CreateTemp("", "ohfw-"+name+"-")
	if err != nil {
		return nil, err
	}
	im := &image{file}
	_, err = io.Copy(file, program)
	if err = errors.Join(err, file.Chmod(0o500), file.Close()); err != nil {
		im.close()
		return nil, err
	}
	return im, nil
}

func (im *image) command(cfg *Config, control *os.File) *exec.Cmd {
	cmd := exec.Command(im.file.Name(), cfg.Path)
	cmd.ExtraFiles = []*os.File{control}
	return cmd
}

func (im *image) close() { _ = os.Remove(im.file.Name()) }
