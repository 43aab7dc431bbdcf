package ohfw

import (
	"context"
	"log/slog"

	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

// OpenStore opens the store that the settings name, for a program that reads or
// copies sessions without running them. A nil logger means slog's default.
func OpenStore(ctx context.Context, settings config.Settings, logger *slog.Logger) (stream.Store, error) {
	switch n := settings.NATS; settings.Core.FileStore {
	case config.StoreMemory:
		return stream.NewMemoryStore(), nil
	case config.StoreNATS:
		store, err := natsstore.Open(ctx, natsstore.Config{
			URL: n.URL, CredentialsFile: n.CredentialsFile, NKeyFile: n.NKeyFile, Token: n.Token, User: n.User, Password: n.Password,
			TLSCA: n.TLSCA, TLSCert: n.TLSCert, TLSKey: n.TLSKey, Replicas: n.Replicas, Prefix: n.Prefix,
			LeaseTimeout: n.LeaseTimeout, OutageTimeout: n.OutageTimeout, Logger: logger,
		})
		if err != nil {
			return nil, err
		}
		return store, nil
	}
	return stream.NewFileStore(settings.Core.FileStorePath, logger), nil
}
