package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/server"
)

type serveOptions struct {
	hostFlags
	address string
	idle    time.Duration

	madeToken bool
}

func (a *app) serveCommand() *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the HTTP API and the timeline page",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if _, _, err := net.SplitHostPort(o.address); err != nil && o.address != "" {
				return usagef("--address is %q; it must be a host and a port, such as 127.0.0.1:8420", o.address)
			}
			if o.idle <= 0 {
				return usagef("--idle must be above zero, such as 15m")
			}
			host, err := a.openHost(cmd.Context(), &o.hostFlags, o.configure)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, host.Close(context.Background())) }()
			return a.serve(cmd.Context(), host, &o)
		},
	}
	o.add(cmd)
	cmd.Flags().StringVar(&o.address, "address", "", "listen on `HOST:PORT`; port 0 picks a free one (default: [server] address)")
	cmd.Flags().DurationVar(&o.idle, "idle", server.DefaultIdleTimeout, "close a session, and end its shell, after this `TIME` without activity")
	return cmd
}

func (a *app) serve(ctx context.Context, host *ohfw.Host, o *serveOptions) error {
	settings := host.Settings()
	if _, err := usableWorkspace(host, ""); err != nil { // Clients may name others.
		a.log.Warn("commands and file actions will be denied: " + plain.Text(err.Error()))
	}
	listener, err := net.Listen("tcp", settings.Server.Address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --address or [server] address", err)
	}
	defer listener.Close()
	bound := listener.Addr().(*net.TCPAddr).AddrPort()
	bound = netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port())
	if !bound.Addr().IsLoopback() {
		a.log.Warn("listening beyond loopback without TLS: put a proxy with TLS in front, and name it in [server] allowed_hosts")
	}
	if !host.Sandbox().Confines() {
		a.log.Warn("commands are not confined, so they could read the token and approve their own actions")
	}
	if bound.Addr().IsUnspecified() {
		bound = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), bound.Port())
	}
	name, _, _ := net.SplitHostPort(settings.Server.Address)
	api, err := server.New(host, server.Config{AllowedHosts: []string{bound.String(), cmp.Or(name, "localhost")}, IdleTimeout: o.idle, Logger: a.log})
	if err != nil {
		return usagef("%w", err)
	}
	forget, err := a.announce(settings, "http://"+bound.String()+"/", o)
	if err != nil {
		return err
	}
	defer forget()

	web := &http.Server{
		Handler: api, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
		a.log.Info("draining; a second signal ends the server at once")
	}
	grace, cancel := context.WithTimeout(context.Background(), settings.EventStream.ShutdownTimeout)
	defer cancel()
	err = errors.Join(err, api.Close(grace))
	last, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = web.Shutdown(last) // Whatever is left is a connection that sends nothing.
	return errors.Join(err, web.Close())
}

// announce prints the page's address. A token that was made here is shown only on
// a terminal, as a file or pipe may lead to where commands can read. Otherwise
// it goes to a file in OHFW_HOME, which forget removes.
func (a *app) announce(settings config.Settings, address string, o *serveOptions) (forget func(), err error) {
	forget = func() {}
	shown := struct {
		URL       string `json:"url"`
		Token     string `json:"token,omitempty"`
		TokenFile string `json:"token_file,omitempty"`
	}{URL: address}
	line := address
	switch {
	case !o.madeToken:
	case isTerminal(os.Stdout):
		shown.Token = settings.Server.Token
		line += "#token=" + shown.Token
	default:
		shown.TokenFile = filepath.Join(settings.Home, fmt.Sprintf("token-%d", os.Getpid()))
		if err := os.WriteFile(shown.TokenFile, []byte(settings.Server.Token+"\n"), 0o600); err != nil {
			return forget, err
		}
		forget = func() { _ = os.Remove(shown.TokenFile) }
		line += "\nThis output is not a terminal, so the token is in " + shown.TokenFile
	}
	if a.json {
		return forget, printJSON(shown)
	}
	_, err = fmt.Println(line)
	return forget, err
}

// configure settles the address and the token.
func (o *serveOptions) configure(cfg *ohfw.Config) {
	withoutModel(cfg)
	cfg.Attended = true
	s := cfg.Settings
	s.Server.Address = cmp.Or(o.address, s.Server.Address)
	if o.madeToken = s.Server.Token == ""; o.madeToken {
		s.Server.Token = rand.Text()
	}
}
