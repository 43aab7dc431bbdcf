package storetest_test

import (
	"os"
	"testing"
)

// passes runs a test from an example. Its report goes to stderr, since an example's stdout is compared.
func passes(test func(*testing.T)) bool {
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = os.Stderr
	all := func(_, _ string) (bool, error) { return true, nil }
	return testing.RunTests(all, []testing.InternalTest{{Name: "TestStore", F: test}})
}
