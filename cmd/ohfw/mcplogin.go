package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/plugins/builtin/mcp"
)

type mcpLoginFlags struct {
	scopes    []string
	noBrowser bool
	limit     time.Duration
}

func (a *app) mcpLoginCommand() *cobra.Command {
	var f mcpLoginFlags
	cmd := &cobra.Command{
		Use:   "login NAME",
		Short: "Sign in to a remote MCP server",
		Long: `Sign in, with OAuth, to a remote MCP server of mcp.json or [mcp]. Runs then refresh the tokens by themselves.
If the browser is on another machine, open the printed address there, and paste here the address at which it ends.`,
		Example:           "  ohfw mcp login docs\n  ohfw mcp login docs --scope files:write",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeMCPServers,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.mcpLogin(cmd.Context(), args[0], f) },
	}
	cmd.Flags().StringArrayVar(&f.scopes, "scope", nil, "also ask for `SCOPE`, keeping those of the last sign-in (repeatable)")
	cmd.Flags().BoolVar(&f.noBrowser, "no-browser", false, "only print the address to open")
	cmd.Flags().DurationVar(&f.limit, "timeout", 10*time.Minute, "the longest `TIME` that the sign-in may take")
	return cmd
}

func (a *app) mcpLogoutCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "logout NAME",
		Short:             "Delete and revoke the tokens of a remote MCP server",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeMCPServers,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.mcpLogout(cmd.Context(), args[0]) },
	}
}

func (a *app) mcpLogins(settings config.Settings) mcp.Logins {
	return mcp.Logins{Home: settings.Home, SettingsFile: settings.File, OnSecret: func(secret string) { a.secrets.Add(secret) }}
}

func remoteServerNames(settings config.Settings) (names []string) {
	for _, server := range settings.MCP.Servers {
		if server.Transport != config.TransportStdio {
			names = append(names, server.Name)
		}
	}
	return names
}

func (a *app) completeMCPServers(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	settings, err := a.settings(nil)
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return remoteServerNames(settings), cobra.ShellCompDirectiveNoFileComp
}

func findMCPServer(settings config.Settings, name string) (mcp.Server, error) {
	i := slices.IndexFunc(settings.MCP.Servers, func(server config.MCPServer) bool { return server.Name == name })
	if i >= 0 {
		return mcp.Server(settings.MCP.Servers[i]), nil
	}
	if names := remoteServerNames(settings); len(names) > 0 {
		return mcp.Server{}, usagef("there is no MCP server named %q; the remote ones are %s", name, strings.Join(names, ", "))
	}
	return mcp.Server{}, usagef(`there is no MCP server named %q; add it to mcp.json in %s, as {"mcpServers": {"NAME": {"url": "https://..."}}}`, name, settings.Home)
}

func (a *app) mcpLogin(ctx context.Context, name string, f mcpLoginFlags) error {
	if f.limit <= 0 {
		return usagef("--timeout must be positive, such as 5m")
	}
	settings, err := a.settings(nil)
	if err != nil {
		return err
	}
	server, err := findMCPServer(settings, name)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeoutCause(ctx, f.limit, fmt.Errorf("there was no answer within %v; try again, or raise --timeout", f.limit))
	defer cancel()
	pasted := make(chan string)
	tools, err := a.mcpLogins(settings).Login(limited, server, mcp.User{
		Scopes: strings.Fields(strings.Join(f.scopes, " ")),
		Pasted: pasted,
		Tell:   func(text string) { fmt.Fprintln(os.Stderr, plain.Text(text)) },
		Visit: func(address string) {
			a.showSignInPage(name, address)
			if !f.noBrowser {
				openBrowser(settings, address)
			}
			go readPasted(limited, pasted)
		},
	})
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		// The server's words stay on one line, so that none can pass for ohfw's own.
		return fmt.Errorf("cannot sign in to the MCP server %q: %s", name, plain.Line(a.secrets.Hide(err.Error()), 2000))
	}
	if a.json {
		return printJSON(map[string]any{"server": name, "tools": tools})
	}
	fmt.Printf("Signed in to %s, which offers %s.\n", plain.Line(name, 200), count(tools, "tool"))
	return nil
}

func (a *app) showSignInPage(name, address string) {
	if a.json {
		_ = printJSON(map[string]string{"server": name, "url": address})
		return
	}
	fmt.Fprintf(os.Stderr, "To sign in to %s, open this address in a browser:\n\n%s\n\n"+
		"A browser on another machine ends at a page that does not load. Paste that page's address here.\n", plain.Line(name, 200), plain.Text(address))
}

func readPasted(ctx context.Context, pasted chan<- string) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		select {
		case pasted <- lines.Text():
		case <-ctx.Done():
			return
		}
	}
}

// openBrowser tries to show an address, which the user can also open by hand.
func openBrowser(settings config.Settings, address string) {
	var opener []string
	chosen := strings.Fields(os.Getenv("BROWSER"))
	switch {
	case len(chosen) > 0:
		opener = chosen
	case runtime.GOOS == "darwin":
		opener = []string{"open"}
	case runtime.GOOS == "windows":
		opener = []string{"rundll32", "url.dll,FileProtocolHandler"}
	case os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != "":
		opener = []string{"xdg-open"}
	default:
		return
	}
	if trust, err := trustOf(settings); err == nil {
		cmd := trust.Command(context.Background(), opener[0], append(opener[1:], address)...)
		go func() { _ = cmd.Run() }()
	}
}

func (a *app) mcpLogout(ctx context.Context, name string) error {
	settings, err := a.settings(nil)
	if err != nil {
		return err
	}
	found, revoked, err := a.mcpLogins(settings).Logout(ctx, name)
	if err != nil {
		return fmt.Errorf("cannot sign out of the MCP server %q: %w", name, err)
	}
	if _, err := findMCPServer(settings, name); err != nil && !found {
		return err
	}
	shown := plain.Line(name, 200)
	switch {
	case a.json:
		return printJSON(map[string]any{"server": name, "deleted": found, "revoked": revoked})
	case !found:
		fmt.Printf("You were not signed in to %s.\n", shown)
	case revoked:
		fmt.Printf("Signed out of %s. Its tokens are deleted and revoked.\n", shown)
	default:
		fmt.Printf("Signed out of %s. Its tokens are deleted, but the server did not revoke them; you can do that in your account there.\n", shown)
	}
	return nil
}
