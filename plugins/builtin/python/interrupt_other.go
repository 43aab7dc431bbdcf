//go:build !unix

package python

// interrupt does nothing, as Python is not offered here.
func interrupt(int) {}
