// Package natstest runs real NATS servers on loopback, for tests and benchmarks.
// It must never be linked into ohfw.
//
// Each server is a child process, so that it can be killed as a machine would
// be. The child is the calling binary, which this package's init turns into
// nats-server. It ends with its parent.
package natstest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const configVariable = "OHFW_TEST_NATS_SERVER"

func init() {
	if path := os.Getenv(configVariable); path != "" {
		if err := serve(path); err != nil {
			fmt.Fprintln(os.Stderr, "nats-server:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// serve runs a server until its input ends, and prints a byte once it listens.
func serve(path string) error {
	opts, err := server.ProcessConfigFile(path)
	if err != nil {
		return err
	}
	opts.NoSigs = true
	s, err := server.NewServer(opts)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		return errors.New("it did not start to listen")
	}
	fmt.Println()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// Config says what to run. Its zero value is one server with JetStream.
type Config struct {
	// Servers above 1 form a cluster.
	Servers     int
	NoJetStream bool
	// Extra is added to each server's configuration file.
	Extra string
}

// Cluster is one or more servers. Its methods must not overlap.
type Cluster struct {
	// URL names every server, with commas between them.
	URL     string
	Servers []*Server
}

// Server is one nats-server process.
type Server struct {
	Name, URL string
	// Dir holds the server's configuration, log and data.
	Dir string
	// Process is nil while the server is down.
	Process *os.Process
	cmd     *exec.Cmd
}

// New starts servers that last as long as the test.
func New(t testing.TB, cfg Config) *Cluster {
	t.Helper()
	c, err := Start(t.TempDir(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// Start starts servers that keep their files in dir, and waits until they can make streams.
func Start(dir string, cfg Config) (c *Cluster, err error) {
	for range 3 { // Another process may take a port before the server does.
		if c, err = start(dir, cfg); err == nil {
			break
		}
	}
	return c, err
}

func start(dir string, cfg Config) (*Cluster, error) {
	n := max(cfg.Servers, 1)
	addresses, err := freeAddresses(2 * n)
	if err != nil {
		return nil, err
	}
	c := &Cluster{URL: "nats://" + strings.Join(addresses[:n], ",nats://")}
	for i := range n {
		s := &Server{Name: fmt.Sprint("n", i), URL: "nats://" + addresses[i]}
		c.Servers = append(c.Servers, s)
		if s.Dir, err = os.MkdirTemp(dir, s.Name); err != nil {
			break
		}
		text := fmt.Sprintf("server_name: %s\nlisten: %q\nlog_file: %q\n%s\n", s.Name, addresses[i], filepath.Join(s.Dir, "log"), cfg.Extra)
		if !cfg.NoJetStream {
			text += fmt.Sprintf("jetstream { store_dir: %q }\n", s.Dir)
		}
		if n > 1 {
			text += fmt.Sprintf("cluster { name: test, listen: %q, routes: [\"nats://%s\"] }\n", addresses[n+i], strings.Join(addresses[n:], `", "nats://`))
		}
		if err = os.WriteFile(filepath.Join(s.Dir, "conf"), []byte(text), 0o600); err != nil {
			break
		}
		if err = s.Start(); err != nil {
			break
		}
	}
	if err == nil && n > 1 && !cfg.NoJetStream {
		err = c.until(func(ctx context.Context, js jetstream.JetStream) error {
			if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "probe", Replicas: n, Storage: jetstream.MemoryStorage}); err != nil {
				return err
			}
			return js.DeleteStream(ctx, "probe")
		})
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		addresses = append(addresses, l.Addr().String())
	}
	return addresses, nil
}

// until repeats try for up to a minute, until it succeeds.
func (c *Cluster) until(try func(context.Context, jetstream.JetStream) error) error {
	nc, err := nats.Connect(c.URL)
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		err := try(ctx, js)
		cancel()
		if err == nil || time.Since(start) > time.Minute {
			return err
		}
	}
}

// Leader returns the server that leads a stream, once there is one.
func (c *Cluster) Leader(stream string) (leader *Server, err error) {
	err = c.until(func(ctx context.Context, js jetstream.JetStream) error {
		found, err := js.Stream(ctx, stream)
		if err != nil {
			return err
		}
		for _, leader = range c.Servers {
			if group := found.CachedInfo().Cluster; group != nil && group.Leader == leader.Name {
				return nil
			}
		}
		return fmt.Errorf("the stream %s has no leader", stream)
	})
	return leader, err
}

// Close kills the servers.
func (c *Cluster) Close() {
	for _, s := range c.Servers {
		s.Kill()
	}
}

// Start starts a server that is down, with the port and data that it had.
func (s *Server) Start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), configVariable+"="+filepath.Join(s.Dir, "conf")), os.Stderr
	_, inErr := cmd.StdinPipe()
	ready, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd, s.Process = cmd, cmd.Process
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		s.Kill()
		log, _ := os.ReadFile(filepath.Join(s.Dir, "log"))
		return fmt.Errorf("nats-server did not start: %w\n%s", err, log)
	}
	return nil
}

// Kill ends the server at once, with no chance to hand over or flush.
func (s *Server) Kill() {
	if s.Process != nil {
		_ = s.Process.Kill()
		_ = s.cmd.Wait()
		s.Process = nil
	}
}
