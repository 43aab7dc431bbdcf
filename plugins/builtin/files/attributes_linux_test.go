package files_test

import (
	"syscall"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
)

func TestAnEditKeepsExtendedAttributes(t *testing.T) {
	f := newFiles(t)
	f.put("f", "a")
	if err := syscall.Setxattr(f.path("f"), "user.note", []byte("kept"), 0); err != nil {
		testenv.Missing(t, "the file system has no extended attributes: "+err.Error())
	}
	f.ok(replace("f", "a", "b"))
	value := make([]byte, 4)
	if _, err := syscall.Getxattr(f.path("f"), "user.note", value); err != nil || string(value) != "kept" {
		t.Errorf("got %q, %v", value, err)
	}
}
