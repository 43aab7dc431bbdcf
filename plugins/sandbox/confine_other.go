//go:build !linux

package sandbox

import "os/exec"

const canFilter = false

func landlockABI() int { return 0 }

func startConfined(cmd *exec.Cmd, _ *policy) error { return cmd.Start() }

func markProcess(int) (string, bool) { return "", false }
