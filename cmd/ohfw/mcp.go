package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/server/mcpserver"
)

type mcpFlags struct {
	hostFlags
	session    string
	builtins   bool
	safeguards safeguardsFlag
}

func (a *app) mcpCommand() *cobra.Command {
	var f mcpFlags
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Offer plugins' tools to an MCP client, or sign in to an MCP server",
		Long: "Offer the tools of the named and the installed plugins to an MCP client, on stdin and stdout.\n" +
			"Each call is an action in a session, with the usual guards, sandbox and log.",
		Example: "  ohfw mcp --plugin ./my-plugin",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.serveMCP(cmd.Context(), &f) },
	}
	cmd.AddCommand(a.mcpLoginCommand(), a.mcpLogoutCommand())
	f.add(cmd)
	f.safeguards.add(cmd)
	_ = cmd.Flags().MarkHidden("model") // The client brings its own.
	cmd.Flags().StringVar(&f.session, "session", "", "log to the session `ID`, resuming it if it exists")
	cmd.Flags().BoolVar(&f.builtins, "builtins", false, "also offer the built-in tools, such as the shell and the editor")
	return cmd
}

func (a *app) serveMCP(ctx context.Context, f *mcpFlags) (err error) {
	// Whatever else in this process prints must not land in the protocol.
	protocol := os.Stdout
	os.Stdout = os.Stderr

	var serving atomic.Pointer[mcpserver.Server]
	f.onReload = func(string, error) {
		if server := serving.Load(); server != nil {
			server.Refresh(ctx)
		}
	}
	host, err := a.openHost(ctx, &f.hostFlags, func(cfg *ohfw.Config) {
		withoutModel(cfg)
		cfg.Attended = true
		// There is no agent here, and the configured servers may include this very command.
		s := cfg.Settings
		s.MCP.Servers = nil
		s.EventStream.Subscribers = slices.DeleteFunc(s.EventStream.Subscribers, func(name string) bool { return name == config.SubscriberAgent })
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Close(context.WithoutCancel(ctx))) }()

	offered := map[string]bool{}
	for _, p := range host.Plugins().Plugins() {
		offered[p.Name] = p.Origin != plugins.Builtin
	}
	if !f.builtins && !f.watch && !slices.ContainsFunc(host.Registry().Kinds(), func(k registry.Kind) bool { return offered[k.Plugin] }) {
		return usagef("there are no tools to offer: name a plugin that has a handler with --plugin DIR, install one, or pass --builtins")
	}
	session, err := host.Session(ctx, ohfw.SessionConfig{ID: f.session, Workspace: f.workspace})
	if err != nil {
		return err
	}
	if err := f.safeguards.settle(session); err != nil {
		return err
	}
	server := mcpserver.New(mcpserver.Config{
		Host: host, Session: session, Version: buildVersion(), Logger: a.log,
		Offer: func(tool registry.Tool) bool { return f.builtins || offered[tool.Plugin] },
	})
	serving.Store(server)
	a.log.Info("serving MCP on stdin and stdout", "session", session.ID())
	return server.Serve(ctx, os.Stdin, protocol)
}
