// Package natsstore keeps sessions on NATS JetStream (2.11 or later), so that
// several machines can read them and any one can take a session over.
//
// # Layout
//
// Two streams hold everything, however many sessions there are, and nothing
// uses a consumer. PREFIX_log has a subject for each session. PREFIX_data has
// the buckets, the leases, and the parts of whatever is too large for one
// message. The account needs the subjects PREFIX.>, $JS.API.> and its inboxes.
//
// # One writer
//
// Every record of a session is published on condition that the one before it is
// still the last. Opening a session adds a record, so an earlier owner can add
// no more, whatever its clock says. Leases decide only when that is allowed:
// each Store renews one lease for all its sessions, and loses them if it
// neither renews it for Config.LeaseTimeout nor answers when asked.
// A session's buckets are fenced likewise. In a shared bucket the last write wins.
//
// # Durability
//
// An append returns once a majority of the replicas have written the event to
// their operating systems. It then survives the death of any process, and the
// loss of a minority of the machines. By default nats-server syncs its disk
// every two minutes, so a power cut that takes a majority at once, or the only
// replica, can lose the events since then. The server's setting
// "sync_interval: always" closes that gap; Log.Sync cannot.
package natsstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ohfw/ohfw/stream"
)

const (
	formatKey    = "ohfw.format"
	startTimeout = 10 * time.Second
)

// Store is a [stream.Store] on JetStream, and one node among those that share
// it. It is safe for concurrent use.
type Store struct {
	cfg       Config
	servers   string // for messages
	node      Node
	nc        *nats.Conn
	js        jetstream.JetStream
	log, data shelf
	partSize  int
	ctx       context.Context // ends at Close
	end       context.CancelCauseFunc
	tasks     sync.WaitGroup

	waiting atomic.Int64 // calls that NATS keeps waiting
	serial  atomic.Int64
	handler atomic.Pointer[Handler]
	calls   sync.Map // the ids of the requests that are being answered
	lease   lease

	mu        sync.Mutex
	writers   map[string]*writer // by session
	followers map[chan struct{}]struct{}
}

var _ stream.Store = (*Store)(nil)

// Open connects to NATS, and creates the streams if they are new. It raises
// their number of replicas to Config.Replicas, and never lowers it.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	servers, err := hosts(cfg.URL)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	s := &Store{
		cfg: cfg, servers: servers, node: Node{ID: rand.Text()[:12], Host: host, PID: os.Getpid()},
		writers: map[string]*writer{}, followers: map[chan struct{}]struct{}{},
	}
	if err := s.connect(); err != nil {
		return nil, err
	}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	if err := s.prepare(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) connect() error {
	o, err := s.cfg.options()
	if err != nil {
		return err
	}
	o.Name = "ohfw " + s.node.ID
	o.MaxReconnect, o.ReconnectWait, o.IgnoreAuthErrorAbort = -1, 250*time.Millisecond, true
	o.ReconnectBufSize = -1 // A write that was reported as failed must not be sent later.
	// Leave a frozen server before the lease runs out.
	o.PingInterval, o.FlusherTimeout = max(s.cfg.LeaseTimeout/5, time.Second), 5*time.Second
	o.ReconnectedCB = func(*nats.Conn) { s.lease.reconnected.Store(new(time.Now())); s.wakeFollowers() }
	o.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) {
		s.cfg.Logger.Warn("NATS reports a fault", "error", err)
	}
	if s.nc, err = o.Connect(); err != nil {
		remedy := "check nats.url, and that nats-server runs there"
		switch text := strings.ToLower(err.Error()); {
		case strings.Contains(text, "tls") || strings.Contains(text, "secure"):
			remedy = "check nats.tls_ca, nats.tls_cert and nats.tls_key"
		case strings.Contains(text, "auth") || strings.Contains(text, "nkey") || strings.Contains(text, "token"):
			remedy = "check nats.credentials_file, nats.nkey_file, nats.token_file, nats.token, or nats.user and nats.password"
		}
		return fmt.Errorf("cannot connect to NATS at %s: %w; %s", s.servers, err, remedy)
	}
	return nil
}

func (s *Store) prepare(ctx context.Context) (err error) {
	var major, minor int
	version := s.nc.ConnectedServerVersion()
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && major == 2 && minor < 11 {
		return fmt.Errorf("NATS at %s (nats.url) is version %s; upgrade it to 2.11 or later", s.servers, version)
	}
	s.partSize = int(min(s.nc.MaxPayload()/2, 256<<10))
	if s.js, err = jetstream.New(s.nc); err != nil {
		return err
	}
	s.log, err = s.ensure(ctx, jetstream.StreamConfig{
		Name: s.cfg.Prefix + "_log", Subjects: []string{s.subject("log", "*")}, AllowDirect: true,
	})
	if err != nil {
		return err
	}
	s.data, err = s.ensure(ctx, jetstream.StreamConfig{
		Name: s.cfg.Prefix + "_data", Subjects: []string{s.subject("data", ">")}, MaxMsgsPerSubject: 1,
	})
	if err != nil {
		return err
	}
	_, ackErr := s.nc.Subscribe(s.acksOf(s.node.ID, "*"), s.receiveAck)
	_, callErr := s.nc.Subscribe(s.subject("node", s.node.ID, "*", "*"), s.receive)
	_, anyErr := s.nc.Subscribe(s.subject("node", everyone, verbAny, "*"), s.receive)
	return errors.Join(ackErr, callErr, anyErr)
}

// ensure finds or creates one of the streams.
func (s *Store) ensure(ctx context.Context, want jetstream.StreamConfig) (shelf, error) {
	want.Replicas, want.Metadata = s.cfg.Replicas, map[string]string{formatKey: strconv.Itoa(stream.FormatVersion)}
	want.Discard = jetstream.DiscardNew // A full stream refuses new events, and keeps the old.
	var found jetstream.Stream
	var refusal error
	err := s.retryFor(ctx, startTimeout, func(ctx context.Context) (err error) {
		if found, err = s.js.Stream(ctx, want.Name); errors.Is(err, jetstream.ErrStreamNotFound) {
			found, err = s.js.CreateStream(ctx, want)
		}
		if errors.Is(err, nats.ErrNoResponders) {
			return jetstream.ErrJetStreamNotEnabled
		} else if err != nil {
			return err
		}
		have := found.CachedInfo().Config
		if refusal = usable(have); refusal == nil && have.Replicas < want.Replicas {
			have.Replicas = want.Replicas
			_, err = s.js.UpdateStream(ctx, have)
		}
		return err
	})
	switch code := codeOf(err); {
	case err == nil:
		return shelf{s, found, want.Name}, refusal
	case code == jetstream.JSErrCodeJetStreamNotEnabled || code == jetstream.JSErrCodeJetStreamNotEnabledForAccount:
		err = fmt.Errorf("NATS at %s (nats.url) has no JetStream; start nats-server with -js, and enable it for this account", s.servers)
	case code == codeNoPeers || code == codeNoCluster:
		err = fmt.Errorf("nats.replicas is %d, but NATS at %s has too few servers for that; add servers or lower it (%w)", want.Replicas, s.servers, err)
	default:
		err = fmt.Errorf("cannot use the stream %s (nats.url, nats.prefix): %w", want.Name, errors.Join(err, s.nc.LastError()))
	}
	return shelf{}, err
}

// usable reports whether an existing stream can hold this version's sessions.
func usable(have jetstream.StreamConfig) error {
	switch version, err := strconv.Atoi(have.Metadata[formatKey]); {
	case err != nil:
		return fmt.Errorf("the NATS stream %s was not made by ohfw; choose another nats.prefix", have.Name)
	case version > stream.FormatVersion:
		return fmt.Errorf("the NATS stream %s has format version %d, and this ohfw reads up to version %d; upgrade ohfw", have.Name, version, stream.FormatVersion)
	}
	return nil
}

// Close releases the store, once its logs are closed.
func (s *Store) Close() error {
	s.mu.Lock()
	closed := s.ctx.Err() != nil
	s.end(errStoreClosed)
	s.mu.Unlock()
	if !closed {
		s.tasks.Wait()
		s.resign()
		s.nc.Close()
	}
	return nil
}

// spawn runs a task that ends with s.ctx, unless that has ended.
func (s *Store) spawn(task func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.tasks.Go(task)
	}
}

func (s *Store) subject(tokens ...string) string {
	return s.cfg.Prefix + "." + strings.Join(tokens, ".")
}

// unique returns a token that no node has used. It starts with this node's id.
func (s *Store) unique() string { return s.node.ID + "-" + strconv.FormatInt(s.serial.Add(1), 36) }

// token turns a name that passes stream.CheckName, or no name, into one token of a subject.
func token(name string) string { return cmp.Or(strings.ReplaceAll(name, ".", "~"), "~") }

// lastName returns the name in a subject's last token.
func lastName(subject string) string {
	return strings.ReplaceAll(subject[strings.LastIndexByte(subject, '.')+1:], "~", ".")
}
