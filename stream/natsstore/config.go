package natsstore

import (
	"log/slog"
	"time"
)

// Config says where the store is. Its fields are those of the [nats] table,
// and errors name them as that table does.
type Config struct {
	// URL names one server, or several with commas between them.
	URL string
	// CredentialsFile is a .creds file, and NKeyFile holds an NKey's seed.
	CredentialsFile, NKeyFile string
	Token, User, Password     string
	// TLSCA, TLSCert and TLSKey are PEM files.
	TLSCA, TLSCert, TLSKey string
	// Replicas is how many servers keep each event. The default is 1.
	Replicas int
	// Prefix starts the name of every stream and subject. The default is "ohfw".
	Prefix string
	// LeaseTimeout is how long a silent owner keeps its sessions. The default is 10 s.
	LeaseTimeout time.Duration
	// OutageTimeout is how long a call waits for NATS to come back. The default is a minute.
	OutageTimeout time.Duration
	// Logger hears when NATS goes away and comes back. Nil means slog's default.
	Logger *slog.Logger
}
