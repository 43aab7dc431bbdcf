package helper

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

const report Job = "report"

func init() {
	Job("other").Serve(func([]string) error { return errors.New("the wrong job ran") })
	report.Serve(func(args []string) error {
		if len(args) == 0 {
			return errors.New("no arguments")
		}
		fmt.Printf("%q %q", args, os.Getenv("HELPER_CANARY"))
		return nil
	})
}

func TestAJobGetsItsArgumentsAndNoEnvironment(t *testing.T) {
	t.Setenv("HELPER_CANARY", "leaked")
	out, err := report.Command(t.Context(), "a b", "-c").CombinedOutput()
	if err != nil || string(out) != `["a b" "-c"] ""` {
		t.Errorf("got %s, %v", out, err)
	}
}

func TestAFailedJobSaysWhy(t *testing.T) {
	cmd := report.Command(t.Context())
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 || string(out) != "no arguments\n" {
		t.Errorf("got %s, %v", out, cmd.ProcessState)
	}
}
