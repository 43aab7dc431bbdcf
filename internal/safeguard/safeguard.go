// Package safeguard names a session's safeguards, as logs hold them.
package safeguard

// The safeguards that settings turn on.
const (
	Sandbox       = "the sandbox"
	Confirmation  = "confirmation_mode"
	NetworkClosed = "the closed network"
	NetworkCut    = "[sandbox] network = false"
)

// Guard names a plugin's guard, so that it cannot pass for any other safeguard.
func Guard(name string) string { return "the guard " + name }

// Level is one step of a safeguard that has several.
type Level struct {
	Name string
	On   bool // the host is set to it
}

// Reached takes levels from the strictest down. It names the first that is on and
// all that follow, so that a stricter host has whatever a laxer one recorded.
func Reached(levels ...Level) []string {
	var names []string
	for _, level := range levels {
		if level.On || len(names) > 0 {
			names = append(names, level.Name)
		}
	}
	return names
}
