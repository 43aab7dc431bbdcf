package natsstore_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

// One node owns a session, and another passes it input and reads it.
func Example() {
	url, stop := startServer()
	defer stop()
	ctx := context.Background()
	owner, err := natsstore.Open(ctx, natsstore.Config{URL: url})
	check(err)
	defer owner.Close()
	s, err := stream.Open(ctx, stream.Config{Store: owner, Session: "demo"})
	check(err)
	defer s.Close(ctx)
	owner.Serve(func(_ context.Context, _ string, request []byte) ([]byte, error) {
		_, err := s.Append(core.NewObservation("note", string(request), nil))
		return nil, err
	})

	other, err := natsstore.Open(ctx, natsstore.Config{URL: url})
	check(err)
	defer other.Close()
	_, err = other.Ask(ctx, "demo", []byte("hello"))
	check(err)
	for e, err := range other.Read(ctx, "demo", 0) {
		fmt.Println(e.ID, e.Content, err)
	}
	// Output: 0 hello <nil>
}

func startServer() (url string, stop func()) {
	dir, err := os.MkdirTemp("", "nats")
	check(err)
	c, err := natstest.Start(dir, natstest.Config{})
	check(err)
	return c.URL, func() { c.Close(); _ = os.RemoveAll(dir) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
