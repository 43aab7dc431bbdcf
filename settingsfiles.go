package ohfw

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/ohfw/ohfw/internal/pin"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// plainSettings returns the settings files that hold no credential. Unlike the
// other private files, they may lie in a workspace.
func (h *Host) plainSettings() []string {
	return slices.DeleteFunc([]string{h.settings.File, h.settings.MCP.ConfigFile}, func(path string) bool {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			return path == ""
		}
		text, _ := textfile.Read(path)
		return h.secrets.In(string(text))
	})
}

// pinSettings pins the settings files that commands in a workspace can change,
// so that config.Load refuses what they make of them.
func (h *Host) pinSettings(workspace string) error {
	if h.settings.Home == "" || !h.settings.Sandbox.Enabled {
		return nil
	}
	workspace, _ = filepath.EvalSymlinks(workspace) // If it is missing, it holds nothing.
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, path := range h.watched {
		if workspace == "" || h.pins[path] != nil || !sandbox.Holds(workspace, path) {
			continue
		}
		release, err := pin.Hold(h.settings.Home, path)
		if err != nil {
			return fmt.Errorf("%s is in the workspace, and cannot be watched for changes: %w; move it out, or make OHFW_HOME writable", path, err)
		}
		h.pins[path] = release
	}
	return nil
}
