package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw"
)

// safeguardsFlag is the flag of the commands that resume a session.
type safeguardsFlag struct{ drop bool }

func (f *safeguardsFlag) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.drop, "drop-safeguards", false, "go on without those of the session's safeguards that are missing now")
}

// settle refuses a session whose safeguards are missing, or drops those if the user said so.
func (f *safeguardsFlag) settle(session *ohfw.Session) error {
	if f.drop {
		_, err := session.DropSafeguards()
		return err
	}
	if err := session.CheckSafeguards(); err != nil {
		return fmt.Errorf("%w: add --drop-safeguards to this command", err)
	}
	return nil
}
