package files_test

import (
	"syscall"
	"testing"
)

func TestAnEditKeepsExtendedAttributes(t *testing.T) {
	f := newFiles(t)
	f.put("f", "a")
	if err := syscall.Setxattr(f.path("f"), "user.note", []byte("kept"), 0); err != nil {
		t.Skip("the file system has no extended attributes: ", err)
	}
	f.ok(replace("f", "a", "b"))
	value := make([]byte, 4)
	if _, err := syscall.Getxattr(f.path("f"), "user.note", value); err != nil || string(value) != "kept" {
		t.Errorf("got %q, %v", value, err)
	}
}
