package natsstore_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/stream/natsstore"
)

// refused checks that Open fails, names the remedy, and shows no credential. Each has "hush" in it.
func refused(t *testing.T, cfg natsstore.Config, words ...string) {
	t.Helper()
	store, err := natsstore.Open(t.Context(), cfg)
	if err == nil {
		_ = store.Close()
	} else if strings.Contains(err.Error(), "hush") {
		t.Errorf("a credential shows: %v", err)
	}
	wantError(t, err, words...)
}

func TestErrorsAtStartNameTheSetting(t *testing.T) {
	c, cfg := alone(t)
	refused(t, natsstore.Config{}, "nats.url is empty")
	refused(t, natsstore.Config{URL: c.URL, Prefix: "a.b"}, "nats.prefix")
	refused(t, natsstore.Config{URL: c.URL, Replicas: 3}, "nats.replicas is 3")
	missing := filepath.Join(t.TempDir(), "missing")
	refused(t, natsstore.Config{URL: c.URL, CredentialsFile: missing}, "nats.credentials_file")
	refused(t, natsstore.Config{URL: c.URL, NKeyFile: missing}, "nats.nkey_file")
	refused(t, natsstore.Config{URL: c.URL, TLSCA: missing}, "nats.tls_ca")

	js := client(t, c.URL)
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "other_log"})
	must(t, err)
	refused(t, natsstore.Config{URL: c.URL, Prefix: "other"}, "not made by ohfw", "nats.prefix")

	connect(t, cfg)
	refused(t, natsstore.Config{URL: c.URL, Prefix: cfg.Prefix, Replicas: 3}, "nats.replicas is 3")
	log, err := js.Stream(t.Context(), cfg.Prefix+"_log")
	must(t, err)
	newer := log.CachedInfo().Config
	newer.Metadata["ohfw.format"] = "99"
	_, err = js.UpdateStream(t.Context(), newer)
	must(t, err)
	refused(t, cfg, "format version 99", "upgrade ohfw")

	refused(t, natsstore.Config{URL: natstest.New(t, natstest.Config{NoJetStream: true}).URL}, "no JetStream", "-js")

	c.Close()
	host := strings.TrimPrefix(c.URL, "nats://")
	for _, user := range []string{"me:hush", "hush", "me:hush%", "me:hush/hush", "hush/hush", "me:1,hush", "hush,hush", "me:hush#"} {
		refused(t, natsstore.Config{URL: "nats://" + user + "@" + host}, "nats.url")
	}
}

func TestCredentials(t *testing.T) {
	t.Parallel()
	key, err := nkeys.CreateUser()
	must(t, err)
	public, _ := key.PublicKey()
	seed, _ := key.Seed()
	c := natstest.New(t, natstest.Config{Extra: fmt.Sprintf(`authorization { users: [{user: me, password: "hush/1"}, {nkey: %s}] }`, public)})
	connect(t, natsstore.Config{URL: c.URL, User: "me", Password: "hush/1"})
	connect(t, natsstore.Config{URL: strings.Replace(c.URL, "//", "//me:hush%2F1@", 1)})
	connect(t, natsstore.Config{URL: c.URL, NKeyFile: write(t, append(seed, "\r\n"...))})
	refused(t, natsstore.Config{URL: c.URL}, "nats.password")
	refused(t, natsstore.Config{URL: strings.Replace(c.URL, "//", "//me:hush@", 1)}, "nats.password")
}

func TestTLSWithAClientCertificateAndToken(t *testing.T) {
	t.Parallel()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}, IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "test"
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	cert := write(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	der, err = x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	key := write(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	c := natstest.New(t, natstest.Config{Extra: fmt.Sprintf(
		"authorization { token: hush, timeout: 60 }\ntls { cert_file: %q, key_file: %q, ca_file: %[1]q, verify: true, timeout: 60 }", cert, key)})
	connect(t, natsstore.Config{URL: c.URL, Token: "hush", TLSCA: cert, TLSCert: cert, TLSKey: key})
	refused(t, natsstore.Config{URL: c.URL, Token: "hush", TLSCert: cert, TLSKey: key}, "nats.tls_ca")
	refused(t, natsstore.Config{URL: c.URL, Token: "hush2", TLSCA: cert, TLSCert: cert, TLSKey: key}, "nats.token")
}

func write(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, data, 0o600))
	return path
}
