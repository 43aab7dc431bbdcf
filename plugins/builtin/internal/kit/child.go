package kit

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/ohfw/ohfw/plugins/sandbox"
)

// Child is a sandboxed program with a pipe in each direction.
type Child struct {
	// In carries what the host sends, and Out what the program does. Once the
	// program has exited, writes fail and reads soon come to an end.
	In, Out *os.File
	// Exited is closed once the program and its descendants are gone.
	Exited chan struct{}
	*sandbox.Process
}

// Start starts cmd in box. connect hands cmd its own ends of the pipes.
// The caller must call [Child.Stop].
func Start(box *sandbox.Sandbox, cmd *exec.Cmd, options sandbox.Options, connect func(in, out *os.File)) (*Child, error) {
	theirIn, in, err1 := os.Pipe()
	out, theirOut, err2 := os.Pipe()
	defer theirIn.Close()
	defer theirOut.Close()
	c := &Child{In: in, Out: out, Exited: make(chan struct{})}
	err := errors.Join(err1, err2)
	if err == nil {
		connect(theirIn, theirOut)
		c.Process, err = box.Start(cmd, options)
	}
	if err != nil {
		_, _ = in.Close(), out.Close()
		return nil, err
	}
	go func() {
		defer close(c.Exited)
		_ = c.Wait()
		_ = in.Close()
		_ = out.SetReadDeadline(time.Now().Add(time.Second)) // in case something that holds the pipe lives on
	}()
	return c, nil
}

// Stop gives the program grace to exit by itself, and then kills it. It reports
// whether that was needed. It may be called any number of times, concurrently.
func (c *Child) Stop(grace time.Duration) (killed bool) {
	select {
	case <-c.Exited:
	case <-time.After(grace):
		killed = true
		c.Kill()
		<-c.Exited
	}
	_ = c.Out.Close()
	return killed
}

// Find returns the absolute path of the configured program, or else of the first
// of its usual names. If there is none, unavailable says what to do. table is
// the name of the program's settings.
func Find(configured string, usual []string, table, install string) (path, unavailable string) {
	if runtime.GOOS == "windows" {
		return "", "it does not run on Windows; use WSL"
	}
	if configured != "" {
		usual = []string{configured}
	}
	var err error
	for _, name := range usual {
		if path, err = exec.LookPath(name); err == nil {
			if path, err = filepath.Abs(path); err == nil {
				return path, ""
			}
		}
	}
	if configured != "" {
		return "", fmt.Sprintf("path under [%s] names no program (%v); correct it, or install %s", table, err, install)
	}
	return "", fmt.Sprintf("install %s, or set path under [%s]", install, table)
}
