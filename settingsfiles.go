package ohfw

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/ohfw/ohfw/internal/pin"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// settingsFiles returns what is protected, except from commands in a workspace that holds it.
func (h *Host) settingsFiles() []string {
	return slices.DeleteFunc([]string{h.settings.File, h.settings.MCP.ConfigFile}, func(path string) bool { return path == "" })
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
	for _, path := range h.settingsFiles() {
		if workspace == "" || h.pins[path] != nil || !sandbox.Holds(workspace, path) {
			continue
		}
		release, err := pin.Hold(h.settings.Home, path)
		if err != nil {
			return fmt.Errorf("%s is in the workspace, and cannot be watched for changes: %w; move it out, or make OHFW_HOME writable", path, err)
		}
		h.pins[path] = release
		if text, _ := textfile.Read(path); h.secrets.In(string(text)) {
			h.cfg.Logger.Warn("commands can read the credentials in a settings file that lies in the workspace; move it out, or use environment variables", "file", path)
		}
	}
	return nil
}
