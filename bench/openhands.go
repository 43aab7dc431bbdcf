package main

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

const openHandsName = "OpenHands 0.62 EventStream"

//go:embed openhands/peer.py
var openHandsScript string

// openHands returns the side that has OpenHands do the named work n times.
func openHands(work string, n int) side {
	return func(ctx context.Context, dir string) (float64, error) {
		python := os.Getenv("OHFW_OPENHANDS_PYTHON")
		if python == "" {
			return 0, fmt.Errorf("%w: run bench/openhands/install and set OHFW_OPENHANDS_PYTHON", errNotInstalled)
		}
		cmd := exec.CommandContext(ctx, python, "-I", "-c", openHandsScript, work, strconv.Itoa(n), dir, thought, logged, secret)
		cmd.Dir = dir
		// Without this, importing OpenHands downloads a price list.
		cmd.Env = append(os.Environ(), "LITELLM_LOCAL_MODEL_COST_MAP=True")
		var stderr bytes.Buffer
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if err != nil {
			return 0, fmt.Errorf("%w\n%s", err, &stderr)
		}
		return strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	}
}
