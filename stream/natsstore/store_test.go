package natsstore_test

import (
	"testing"

	"crypto/rand"
	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
	"github.com/ohfw/ohfw/stream/storetest"
)

func TestConformance(t *testing.T) {
	c := natstest.New(t, natstest.Config{Servers: 3})
	storetest.Run(t, func(t *testing.T) stream.Store {
		s, err := natsstore.Open(t.Context(), natsstore.Config{URL: c.URL, Replicas: 3, Prefix: rand.Text()})
		if err != nil {
			t.Fatal(err)
		}
		return s
	})
}
