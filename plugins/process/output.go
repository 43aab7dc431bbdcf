package process

import "github.com/ohfw/ohfw/plugins/internal/guest"

// output passes on what a process prints, and keeps the end of it for errors.
type output struct {
	guest *Guest
	tail  guest.Tail
}

func (o *output) Write(p []byte) (int, error) {
	o.guest.outputMu.Lock()
	defer o.guest.outputMu.Unlock()
	o.tail.Add(p)
	if out := o.guest.cfg.Output; out != nil {
		_, _ = out.Write(p) // A failing log must not stop the plugin.
	}
	return len(p), nil
}

// quote returns the process's last words, to end an error with.
func (o *output) quote() string {
	o.guest.outputMu.Lock()
	defer o.guest.outputMu.Unlock()
	if text := o.tail.LastWords(o.guest.cfg.Hide); text != "" {
		return ". It printed:\n" + text
	}
	return ""
}
