//go:build !linux

package plugins

import "errors"

func exchange(string, string) error { return errors.ErrUnsupported }
