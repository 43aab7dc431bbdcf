package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/plugins"
)

func (a *app) pluginInstallCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "install DIR-or-TAR.GZ",
		Short: "Grant a built plugin what it asks for, and load it in every run",
		Long: `Show what a built plugin handles, watches and asks for, and install it if you agree.
Its digest is pinned. An upgrade asks again only if it wants more.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			return a.withInstalled(ctx, "", func(m *plugins.Manager) error {
				info, err := m.Install(ctx, args[0], func(offer plugins.Offer) (bool, error) {
					fmt.Fprintln(os.Stderr, plain.Text(describeOffer(offer)))
					if yes {
						return true, nil
					}
					return agrees(ctx)
				})
				if err != nil {
					return err
				}
				return a.reportPlugin(info, fmt.Sprintf("Installed %s %s.", info.Name, info.Version))
			})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "grant what the plugin asks for, without asking")
	return cmd
}

// agrees asks the user. Anything but yes is no.
func agrees(ctx context.Context) (bool, error) {
	if !isTerminal(os.Stdin) || !isTerminal(os.Stderr) {
		return false, usagef("not installed: there is no terminal on which to ask; pass --yes to grant this")
	}
	fmt.Fprint(os.Stderr, "\nGrant this? [y/N] ")
	answer := make(chan string, 1)
	go func() { // Reading stdin cannot be cancelled.
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case text := <-answer:
		return text == "y" || text == "yes", nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// notEnforced heads a list of claims, which must not be read as promises.
const notEnforced = "Not enforced, so do not assume that:"

func describeOffer(offer plugins.Offer) string {
	text := pluginHeading(offer.Info) + bulleted("It asks to:", offer.Asks())
	if offer.Previous != nil {
		text += bulleted("New since the installed version, "+offer.Previous.Version+":", offer.More)
	}
	return text + bulleted(notEnforced, offer.NotEnforced)
}

func pluginHeading(info plugins.Info) string {
	if info.Runtime == "" { // Its record is unreadable.
		return info.Name
	}
	text := plain.Line(fmt.Sprintf("%s %s (%s)", info.Name, info.Version, info.Runtime), 200)
	if info.Description != "" {
		text += "\n  Its author says: " + plain.Line(info.Description, len(info.Description))
	}
	if info.Digest != "" {
		text += "\n  SHA-256: " + info.Digest
	}
	return text
}

// bulleted returns a titled list to follow other text, or nothing for no items.
func bulleted(title string, items []string) string {
	if len(items) == 0 {
		return ""
	}
	var b strings.Builder
	b.WriteString("\n\n" + title)
	for _, item := range items {
		b.WriteString("\n  - " + plain.Line(item, len(item)))
	}
	return b.String()
}

// installedPlugins is [plugins.Manager.Installed], with the first clash among them as a problem too.
func installedPlugins(m *plugins.Manager) ([]plugins.Info, error) {
	all, err := m.Installed()
	if clash, ok := errors.AsType[*plugins.ManifestError](m.LoadInstalled()); ok {
		if i := slices.IndexFunc(all, func(info plugins.Info) bool { return info.Dir == clash.Path }); i >= 0 {
			all[i].Problem = cmp.Or(all[i].Problem, clash.Cause)
		}
	}
	return all, err
}

func (a *app) pluginListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the installed plugins, and check their digests",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withInstalled(cmd.Context(), "", func(m *plugins.Manager) error {
				all, err := installedPlugins(m)
				switch {
				case err != nil:
					return err
				case a.json:
					return printJSON(all...)
				case len(all) == 0:
					fmt.Fprintln(os.Stderr, "No plugins are installed; 'ohfw plugin install DIR' installs one.")
					return nil
				}
				rows := [][]string{{"NAME", "VERSION", "RUNTIME", "STATE", "ROLES"}}
				var problems []string
				for _, info := range all {
					state := "ok"
					if info.Problem != "" {
						state, problems = "refused", append(problems, info.Name+": "+info.Problem)
					}
					rows = append(rows, []string{info.Name, info.Version, string(info.Runtime), state, describeRoles(info)})
				}
				if err := printTable(rows); err != nil || problems == nil {
					return err
				}
				_, err = fmt.Println(bulleted("Refused:", problems)[1:])
				return err
			})
		},
	}
}

func describeRoles(info plugins.Info) string {
	var parts []string
	if len(info.Handles) > 0 {
		parts = append(parts, "handles "+strings.Join(info.Handles, ", "))
	}
	add := func(verb string, roles []plugins.Role) {
		for _, role := range roles {
			parts = append(parts, verb+cmp.Or(strings.Join(role.Kinds, ", "), "every kind"))
		}
	}
	add("guards ", info.Guards)
	add("watches ", info.Watches)
	return strings.Join(parts, "; ")
}

func (a *app) pluginInfoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "info NAME-or-DIR",
		Short: "Show what a plugin may do, and what is and is not enforced here",
		Long: `Show what a plugin may do, and what is and is not enforced on this machine.
Give an installed plugin's name, a built folder or a .tar.gz. A name comes first; ./NAME is always the folder.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeInstalled,
		RunE: func(cmd *cobra.Command, args []string) error {
			info, err := a.findPlugin(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			text, title := pluginHeading(info)+"\n  From: "+plain.Line(info.Dir, len(info.Dir)), "It is granted to:"
			if info.Origin != plugins.Installed {
				title = "It asks to:"
			}
			if info.Problem != "" {
				text += bulleted("Refused:", []string{info.Problem})
			}
			if info.Unconfined && describeRoles(info) == "" {
				text += "\n  Its roles are unknown: no sandbox would confine it, so it was not started."
			}
			return a.reportPlugin(info, text+bulleted(title, info.Asks())+bulleted("Enforced:", info.Enforced)+bulleted(notEnforced, info.NotEnforced))
		},
	}
}

// findPlugin describes the plugin that is installed under a name, or else is at that path.
func (a *app) findPlugin(ctx context.Context, name string) (found plugins.Info, err error) {
	err = a.withInstalled(ctx, "", func(m *plugins.Manager) error {
		all, err := installedPlugins(m)
		if i := slices.IndexFunc(all, func(info plugins.Info) bool { return info.Name == name }); i >= 0 {
			found = all[i]
		}
		return err
	})
	if err != nil || found.Name != "" {
		return found, err
	}
	if _, err := os.Stat(name); err != nil {
		return found, fmt.Errorf("%q is not an installed plugin, a folder or an archive; 'ohfw plugin list' shows what is installed", name)
	}
	scratch, err := os.MkdirTemp("", "ohfw-info-")
	if err != nil {
		return found, err
	}
	defer os.RemoveAll(scratch)
	err = a.withInstalled(ctx, scratch, func(m *plugins.Manager) error { // An offer that is declined runs nothing unconfined.
		_, err := m.Install(ctx, name, func(offer plugins.Offer) (bool, error) {
			found = offer.Info
			return false, nil
		})
		if errors.Is(err, plugins.ErrDeclined) {
			return nil
		}
		return err
	})
	found.Origin, found.Dir = plugins.Folder, name
	return found, err
}

func (a *app) pluginRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "remove NAME...",
		Short:             "Uninstall plugins; their data stays with the sessions",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.completeInstalled,
		RunE: func(cmd *cobra.Command, names []string) error {
			return a.withInstalled(cmd.Context(), "", func(m *plugins.Manager) error {
				var errs []error
				for _, name := range names {
					err := m.Remove(name)
					if err == nil {
						err = a.reportPlugin(map[string]string{"removed": name}, "Removed "+name+".")
					}
					errs = append(errs, err)
				}
				return errors.Join(errs...)
			})
		},
	}
}
