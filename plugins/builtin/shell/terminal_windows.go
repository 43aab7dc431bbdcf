package shell

import (
	"errors"
	"os/exec"
	"syscall"

	"github.com/ohfw/ohfw/internal/output"
)

// terminal cannot be opened on Windows, where the handler is unavailable.
type terminal struct{ activity chan struct{} }

func openTerminal(output.Config) (*terminal, error) { return nil, errors.ErrUnsupported }

func (*terminal) attach(*exec.Cmd) string        { return "" }
func (*terminal) take(bool, func(string)) string { return "" }
func (*terminal) show(func(string))              {}
func (*terminal) reset()                         {}
func (*terminal) press(byte) error               { return errors.ErrUnsupported }
func (*terminal) typeLine(string) error          { return errors.ErrUnsupported }
func (*terminal) signal(int, syscall.Signal)     {}
func (*terminal) close()                         {}
