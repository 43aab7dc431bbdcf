package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// newImage makes an empty file in memory.
func newImage(name string) (*image, error) {
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate(name, flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.3
		fd, err = unix.MemfdCreate(name, flags)
	}
	if err != nil {
		return nil, err
	}
	return &image{os.NewFile(uintptr(fd), name)}, nil
}

// seal keeps anybody from changing the file.
func (im *image) seal() error {
	_, err := unix.FcntlInt(im.file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SEAL|unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK)
	return err
}

// command sets the memory limit before the program's first instruction. Threads
// take their stack size from the stack limit, and those stacks count too. The
// program's argument only names it in a list of processes.
func (im *image) command(cfg *Config, control *os.File) *exec.Cmd {
	script := fmt.Sprintf(`ulimit -S -s 2048; ulimit -c 0 && ulimit -d %d && exec /proc/self/fd/4 "$0"`, (cfg.Memory+Headroom)>>10)
	cmd := exec.Command("/bin/sh", "-c", script, cfg.Path)
	cmd.ExtraFiles = []*os.File{control, im.file}
	return cmd
}

func (im *image) close() { _ = im.file.Close() }
