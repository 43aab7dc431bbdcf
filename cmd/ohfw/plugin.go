package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/internal/pin"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sdk"
)

func (a *app) pluginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plugin",
		Short: "Write, test and install plugins",
		Example: `  ohfw plugin new greet
  ohfw plugin test greet
  ohfw plugin install greet`,
		Args: cobra.NoArgs, // Without this and RunE, a misspelt subcommand would succeed.
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		a.pluginNewCommand(), a.pluginBuildCommand(), a.pluginTestCommand(),
		a.pluginInstallCommand(), a.pluginListCommand(), a.pluginInfoCommand(), a.pluginRemoveCommand(),
	)
	return cmd
}

func (a *app) pluginNewCommand() *cobra.Command {
	var runtime string
	cmd := &cobra.Command{
		Use:   "new NAME",
		Short: "Make a folder with a working plugin in Go",
		Long:  "Make the folder NAME, with a handler for the kind NAME, its manifest, its tests and a copy of the SDK.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			err := ohfw.NewPlugin(cmd.Context(), args[0], plugins.Runtime(strings.ToLower(runtime)))
			if errors.Is(err, fs.ErrInvalid) || errors.Is(err, fs.ErrExist) {
				_, cause, _ := strings.Cut(err.Error(), ": ")
				return usagef("%s", cause)
			} else if err != nil {
				return err
			}
			return a.reportFolder(args[0], func(m plugins.Manifest, dir string) string {
				return fmt.Sprintf("Made the %s plugin %s. Its README.md says what is where. Next:\n  ohfw plugin test %s\n  ohfw plugin install %[3]s", m.Runtime, m.Name, dir)
			})
		},
	}
	cmd.Flags().StringVar(&runtime, "runtime", string(plugins.WASM), "how the plugin runs: wasm or process")
	_ = cmd.RegisterFlagCompletionFunc("runtime", cobra.FixedCompletions([]cobra.Completion{"wasm", "process"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (a *app) pluginBuildCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "build [DIR]",
		Short: "Compile a plugin's Go or Rust source to its entry",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := folderOrHere(args)
			if err := a.build(cmd.Context(), dir); err != nil {
				return err
			}
			return a.reportFolder(dir, func(m plugins.Manifest, dir string) string {
				if m.Runtime == plugins.Native {
					return m.Name + " is linked into its host, and needs no build."
				}
				return "Built " + filepath.Join(dir, m.Entry)
			})
		},
	}
}

func folderOrHere(args []string) string {
	if len(args) == 0 {
		return "."
	}
	return args[0]
}

// reportFolder prints a plugin's manifest as JSON, or else a remark about it.
func (a *app) reportFolder(dir string, remark func(m plugins.Manifest, dir string) string) error {
	m, err := plugins.ReadManifest(dir)
	if err != nil {
		return err
	}
	return a.reportPlugin(struct {
		plugins.Manifest
		Dir string `json:"dir"`
	}{m, dir}, remark(m, dir))
}

func (a *app) reportPlugin(value any, text string) error {
	if a.json {
		return printJSON(value)
	}
	_, err := fmt.Println(plain.Text(text))
	return err
}

// workshop judges plugins as a host would, without loading those that are
// installed, which may be broken, and without running any built-in handler.
type workshop struct {
	host   *ohfw.Host // lends its sandbox and its list of kinds
	config plugins.Config
}

func (a *app) withWorkshop(ctx context.Context, use func(*workshop) error) error {
	settings, err := a.settings(nil)
	if err != nil {
		return err
	}
	homeless := config.Default()
	homeless.Sandbox, homeless.Secrets = settings.Sandbox, settings.Secrets
	host, err := ohfw.Open(ctx, ohfw.Config{Settings: &homeless, Logger: a.log})
	if err != nil {
		return err
	}
	err = use(&workshop{host: host, config: plugins.Config{
		Sandbox: host.Sandbox(), Logger: a.log, Mask: &a.secrets, Getenv: os.Getenv,
		CacheDir: filepath.Join(settings.Home, "cache"), InstallDir: filepath.Join(settings.Home, "plugins"),
		Vet: func(path string) error { return pin.Check(settings.Home, path) },
	}})
	return errors.Join(err, host.Close(context.Background()))
}

// manager returns a manager in which a stand-in has the name and the kinds of each built-in plugin.
func (w *workshop) manager(cfg plugins.Config) (*plugins.Manager, error) {
	handlers := map[string][]sdk.Handler{}
	for _, p := range w.host.Plugins().Plugins() {
		handlers[p.Name] = nil
	}
	for _, kind := range w.host.Registry().Kinds() {
		kind.Unavailable = ""
		handlers[kind.Plugin] = append(handlers[kind.Plugin], sdk.Handler{Spec: kind.Spec, Func: standIn})
	}
	m := plugins.New(cfg)
	for name, handlers := range handlers {
		if err := m.AddBuiltin(sdk.Plugin{Name: name, Handlers: handlers}); err != nil {
			return nil, errors.Join(err, m.Close(context.Background()))
		}
	}
	return m, nil
}

// standIn does nothing, and answers with the arguments that would have run.
func standIn(_ context.Context, call *sdk.Call) (sdk.Result, error) {
	return sdk.Result{Content: "not run: " + call.Kind, Extras: call.Args}, nil
}

// withInstalled runs a command on the installed plugins, or on those in installDir if that is given.
func (a *app) withInstalled(ctx context.Context, installDir string, use func(*plugins.Manager) error) error {
	return a.withWorkshop(ctx, func(w *workshop) error {
		if installDir != "" {
			w.config.InstallDir = installDir
		}
		m, err := w.manager(w.config)
		if err != nil {
			return err
		}
		return errors.Join(use(m), m.Close(context.Background()))
	})
}

// completeInstalled completes an installed plugin's name.
func (a *app) completeInstalled(cmd *cobra.Command, args []string, prefix string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	_ = a.withInstalled(cmd.Context(), "", func(m *plugins.Manager) error {
		all, err := m.Installed()
		for _, info := range all {
			if strings.HasPrefix(info.Name, prefix) && !slices.Contains(args, info.Name) {
				names = append(names, info.Name)
			}
		}
		return err
	})
	return names, cobra.ShellCompDirectiveDefault
}
