//go:build !unix

package compiler

// impose does nothing. The host's clock and exitOnceLive bound the child here.
func (limits) impose() error { return nil }
