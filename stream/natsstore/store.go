// Package natsstore keeps sessions on NATS JetStream.
package natsstore

import (
	"context"
	"errors"

	"github.com/ohfw/ohfw/stream"
)

// Store is a [stream.Store] on JetStream.
type Store struct{ stream.Store }

// Open connects to NATS.
func Open(context.Context, Config) (*Store, error) {
	return nil, errors.New("the NATS store is not built yet")
}
