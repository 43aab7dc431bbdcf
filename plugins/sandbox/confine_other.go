//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"os"
	"os/exec"
)

// Only Linux confines processes, so little of this is ever called.

const canFilter = false

func landlockABI() int { return 0 }

func forkConfined(cmd *exec.Cmd, _ *confinement) error { return cmd.Start() }

func markProcess(int) (string, bool) { return "", false }

func awaitExit(int) {}

func processLimit(int, bool) int { return 0 }

func hasPrivatePidMax() bool { return false }

func (*confinement) limit(int) error { return nil }

func watchCalls(context.Context, *os.File, *gate, *cell) {}

type cell struct{}

func startCell(*gate) (*cell, error) { return nil, errors.ErrUnsupported }

func (*cell) join() bool { return false }

func (*cell) leave() {}

func (*cell) start(*exec.Cmd, *confinement) (program, error) { return nil, errors.ErrUnsupported }
