package natsstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ErrUnavailable is wrapped by the error of a call that gave up waiting for NATS.
var ErrUnavailable = errors.New("NATS is unavailable")

var errStoreClosed = errors.New("the NATS store is closed")

// The server's errors that the client has no name for.
const (
	codeNoPeers     jetstream.ErrorCode = 10005
	codeNoLeader    jetstream.ErrorCode = 10008
	codeNotLeader   jetstream.ErrorCode = 10009
	codeNoCluster   jetstream.ErrorCode = 10074
	codeOffline     jetstream.ErrorCode = 10118
	codeSubjectBusy jetstream.ErrorCode = 10164
)

const (
	firstAttempt = 2 * time.Second // how long a request first waits for its answer
	patience     = time.Second     // how long a call fails before the log says so
	farewell     = 3 * time.Second // for tidying that nothing depends on
)

func codeOf(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

// passing reports whether err may go away by itself, as during an election or a restart.
func passing(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch api.ErrorCode {
		case codeNoLeader, codeNotLeader, codeOffline, codeSubjectBusy, jetstream.JSErrCodeStreamNotFound:
			return true
		}
		return api.Code == http.StatusTooManyRequests
	}
	for _, known := range []error{nats.ErrNoResponders, nats.ErrReconnectBufExceeded, nats.ErrDisconnected, nats.ErrTimeout, jetstream.ErrNoStreamResponse} {
		if errors.Is(err, known) {
			return true
		}
	}
	_, network := errors.AsType[net.Error](err) // This includes a context's deadline.
	return network
}

// retry repeats a request, which must be safe to repeat, through an outage.
func (s *Store) retry(ctx context.Context, request func(context.Context) error) error {
	return s.retryFor(ctx, s.cfg.OutageTimeout, request)
}

func (s *Store) retryFor(ctx context.Context, limit time.Duration, request func(context.Context) error) (err error) {
	start, noticed := time.Now(), false
	defer func() {
		if noticed && s.waiting.Add(-1) == 0 && err == nil {
			s.cfg.Logger.Info("NATS is back", "waited", time.Since(start).Round(time.Millisecond))
		}
	}()
	for wait, pause := firstAttempt, 2*time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, min(wait, limit-time.Since(start)))
		err = request(attempt)
		cancel()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case s.nc.IsClosed():
			return errors.Join(errStoreClosed, s.nc.LastError())
		case !passing(err):
			return err
		case time.Since(start)+pause >= limit:
			return s.unavailable(limit, err)
		case errors.Is(err, context.DeadlineExceeded):
			wait += time.Second // The link may only be slow.
		}
		if !noticed && time.Since(start) >= patience {
			if noticed = true; s.waiting.Add(1) == 1 {
				s.cfg.Logger.Warn("waiting for NATS", "servers", s.servers, "limit", limit, "cause", s.explain(err))
			}
		}
		if err := sleep(ctx, pause/2+rand.N(pause/2)); err != nil {
			return err
		}
	}
}

func (s *Store) unavailable(limit time.Duration, err error) error {
	setting := ""
	if limit == s.cfg.OutageTimeout {
		setting = " (nats.outage_timeout)"
	}
	return fmt.Errorf("%w at %s after %v%s: %s", ErrUnavailable, s.servers, limit, setting, s.explain(err))
}

// explain says why a request failed, in an operator's terms.
func (s *Store) explain(err error) string {
	switch {
	case !s.nc.IsConnected():
		return "no server can be reached"
	case codeOf(err) != 0:
		return err.Error()
	}
	return "JetStream does not answer, as when most of its servers are down"
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// briefly returns a context for tidying up, which must not hold up its caller.
func briefly() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), farewell)
}
