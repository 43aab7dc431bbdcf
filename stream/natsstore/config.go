package natsstore

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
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

var validPrefix = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// complete fills in the defaults and checks the result.
func (c *Config) complete() error {
	c.Replicas, c.Prefix, c.Logger = cmp.Or(c.Replicas, 1), cmp.Or(c.Prefix, "ohfw"), cmp.Or(c.Logger, slog.Default())
	c.LeaseTimeout, c.OutageTimeout = cmp.Or(c.LeaseTimeout, 10*time.Second), cmp.Or(c.OutageTimeout, time.Minute)
	switch {
	case c.Replicas < 1 || c.Replicas > 5:
		return errors.New("nats.replicas must be from 1 to 5")
	case !validPrefix.MatchString(c.Prefix):
		return errors.New("nats.prefix must be up to 128 letters, digits, - and _")
	case c.LeaseTimeout < 100*time.Millisecond:
		return errors.New("nats.lease_timeout must be at least 0.1 seconds")
	case c.OutageTimeout < 0:
		return errors.New("nats.outage_timeout must be positive")
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("nats.tls_cert and nats.tls_key must be set together")
	case c.CredentialsFile != "" && c.NKeyFile != "":
		return errors.New("set nats.credentials_file or nats.nkey_file, not both")
	}
	return nil
}

func addresses(urls string) (list []string) {
	for address := range strings.SplitSeq(urls, ",") {
		if address = strings.TrimSuffix(strings.TrimSpace(address), "/"); address != "" {
			list = append(list, address)
		}
	}
	return list
}

// hosts returns the servers in a list of URLs, without credentials. It refuses a
// list in which part of a credential could be taken for a host, and never quotes it.
func hosts(urls string) (string, error) {
	var found []string
	for _, address := range addresses(urls) {
		bare := !strings.Contains(address, "://")
		if bare {
			address = "nats://" + address
		}
		u, err := url.Parse(address)
		if err != nil || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") || bare && len(found) > 0 && u.User != nil {
			return "", errors.New("nats.url must look like nats://host:4222, with commas between servers; " +
				"percent-encode a password or token in it, or move that to nats.password or nats.token")
		}
		found = append(found, u.Host)
	}
	if len(found) == 0 {
		return "", errors.New("nats.url is empty; set it to a server, such as nats://localhost:4222")
	}
	return strings.Join(found, ", "), nil
}

// options returns the client's options for credentials and TLS.
func (c *Config) options() (nats.Options, error) {
	o := nats.GetDefaultOptions()
	o.Servers, o.Token, o.User, o.Password = addresses(c.URL), c.Token, c.User, c.Password
	nkey := func(o *nats.Options) error {
		option, err := nats.NkeyOptionFromSeed(c.NKeyFile)
		if err != nil {
			return err
		}
		return option(o)
	}
	for _, file := range []struct {
		key, path string
		apply     nats.Option
	}{
		{"credentials_file", c.CredentialsFile, nats.UserCredentials(c.CredentialsFile)},
		{"nkey_file", c.NKeyFile, nkey},
		{"tls_ca", c.TLSCA, nats.RootCAs(c.TLSCA)},
		{"tls_cert", c.TLSCert, nats.ClientCert(c.TLSCert, c.TLSKey)},
	} {
		if file.path != "" {
			if err := file.apply(&o); err != nil {
				return o, fmt.Errorf("cannot use nats.%s: %w", file.key, err)
			}
		}
	}
	return o, nil
}
