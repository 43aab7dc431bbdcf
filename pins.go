package ohfw

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/ohfw/ohfw/internal/pin"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/plugins"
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

func entryOf(p plugins.Info) string { return filepath.Join(p.Dir, p.Entry) }

// pinning reports whether the host has a place for pins, and a sandbox that gives them sense.
func (h *Host) pinning() bool { return h.settings.Home != "" && h.settings.Sandbox.Enabled }

// vet refuses a plugin's file that commands have changed.
func (h *Host) vet(path string) error {
	if !h.pinning() {
		return nil
	}
	return pin.Check(h.settings.Home, path)
}

// holdPins pins the settings and plugins that commands in a workspace can change,
// so that a later start refuses what they make of them.
func (h *Host) holdPins(workspace string) error {
	if !h.pinning() {
		return nil
	}
	workspace, _ = filepath.EvalSymlinks(workspace) // If it is missing, it holds nothing.
	paths := slices.Clone(h.watched)
	for _, p := range h.folders {
		// Through another entry a command could gain only what guards deny, or secrets.
		if paths = append(paths, filepath.Join(p.Dir, "plugin.toml")); p.Digest != "" && len(p.Guards)+len(p.Permissions.Secrets)+len(p.Permissions.Env) > 0 {
			paths = append(paths, entryOf(p))
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, path := range paths {
		if workspace == "" || h.pins[path] != nil || !sandbox.Holds(workspace, path) {
			continue
		}
		held, err := pin.Hold(h.settings.Home, path)
		if err != nil {
			return fmt.Errorf("%s is in the workspace, and cannot be watched for changes: %w; move it out, or make OHFW_HOME writable", path, err)
		}
		h.pins[path] = held
	}
	return nil
}

// releasePins ends the pins. An entry that was reloaded is one that the user chose to follow.
func (h *Host) releasePins() (err error) {
	for _, first := range h.folders {
		entry := entryOf(first)
		same := func(now plugins.Info) bool { return now.Name == first.Name && now.Digest == first.Digest }
		if held := h.pins[entry]; held != nil && !slices.ContainsFunc(h.plugins.Plugins(), same) {
			err = errors.Join(err, held.Remove())
			delete(h.pins, entry)
		}
	}
	for _, held := range h.pins {
		err = errors.Join(err, held.Release())
	}
	return err
}
