package stream_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/stream"
)

const (
	line0 = `{"id":0,"source":"user","action":"message","args":{}}`
	line1 = `{"id":1,"source":"user","action":"message","args":{}}`
)

func storeWith(t *testing.T, log string) *stream.FileStore {
	t.Helper()
	store := stream.NewFileStore(t.TempDir(), nil)
	_ = os.Mkdir(filepath.Join(store.Dir(), "s"), 0o700)
	if err := os.WriteFile(store.Path("s"), []byte(log), 0o600); err != nil {
		t.Fatal(err)
	}
	return store
}

func count(store stream.Store) (n int64, err error) {
	for _, err = range store.Read(context.Background(), "s", 0) {
		if err == nil {
			n++
		}
	}
	return n, err
}

func TestLogsOpenAsEditorsAndCrashesLeaveThem(t *testing.T) {
	for name, log := range map[string]string{
		"CRLF and BOM":     "\uFEFF" + line0 + "\r\n" + line1 + "\r\n",
		"blank lines":      "\n" + line0 + "\n \n" + line1 + "\n\n\n",
		"no final newline": line0 + "\n" + line1,
		"torn":             line0 + "\n" + line1 + "\n" + `{"id":2,"sour`,
	} {
		store := storeWith(t, log)
		if n, err := store.Len(t.Context(), "s"); n != 2 || err != nil {
			t.Errorf("%s: Len is %d, %v", name, n, err)
		}
		note(t, open(t, stream.Config{Store: store}), "")
		if n, err := count(store); n != 3 || err != nil {
			t.Errorf("%s: read %d, %v", name, n, err)
		}
		aside, _ := filepath.Glob(store.Path("s") + ".torn*")
		if name == "torn" {
			if data, _ := os.ReadFile(strings.Join(aside, "")); string(data) != `{"id":2,"sour` {
				t.Errorf("set aside: %q", data)
			}
		} else if len(aside) > 0 {
			t.Errorf("%s: %v", name, aside)
		}
	}
}

func TestDamageNamesItsLineAndChangesNothing(t *testing.T) {
	for _, second := range []string{"junk", line0, line1[:30], strings.Repeat("x", 17<<20)} {
		log := line0 + "\n" + second + "\n" + line1 + "\ntorn"
		store := storeWith(t, log)
		_, err := stream.Open(t.Context(), stream.Config{Store: store, Session: "s"})
		if after, _ := os.ReadFile(store.Path("s")); err == nil || !strings.Contains(err.Error(), "events.jsonl:2:") || string(after) != log {
			t.Errorf("%.20s: %v", second, err)
		}
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	store := storeWith(t, line0+"\n")
	_ = os.WriteFile(filepath.Join(store.Dir(), "s", "session.json"), []byte(`{"version":2}`), 0o600)
	_, openErr := stream.Open(t.Context(), stream.Config{Store: store, Session: "s"})
	_, readErr := count(store)
	for _, err := range []error{openErr, readErr} {
		if err == nil || !strings.Contains(err.Error(), "version 2") {
			t.Error(err)
		}
	}
}

func TestAnUnwritableStoreSaysSo(t *testing.T) {
	store := stream.NewFileStore(filepath.Join(storeWith(t, "").Path("s"), "under-a-file"), nil)
	if _, err := stream.Open(t.Context(), stream.Config{Store: store, Session: "s"}); err == nil || !strings.Contains(err.Error(), "file_store_path") {
		t.Fatal(err)
	}
}

func FuzzLogFile(f *testing.F) {
	f.Add(line0+"\n"+line1+"\n{", int64(1))
	f.Fuzz(func(t *testing.T, log string, from int64) {
		store := storeWith(t, log)
		_, _ = stream.Tail(t.Context(), store, "s", stream.Query{From: from, Limit: 3})
		before, readErr := count(store)
		s, err := stream.Open(t.Context(), stream.Config{Store: store, Session: "s", NoSync: true})
		if (err == nil) != (readErr == nil) {
			t.Fatalf("Open: %v; Read: %v", err, readErr)
		}
		if err != nil {
			return
		}
		note(t, s, "")
		_ = s.Close(t.Context())
		after, err := count(store)
		if n, _ := store.Len(t.Context(), "s"); err != nil || after != before+1 || n != after {
			t.Fatalf("%d events, then %d and %d: %v", before, after, n, err)
		}
	})
}

func TestMoreFollowersThanTheSystemHasWatchers(t *testing.T) {
	const sessions = 200
	store := stream.NewFileStore(t.TempDir(), nil)
	following, ended := make(chan struct{}), make(chan error)
	var logs []*stream.Stream
	for i := range sessions {
		s, err := stream.Open(t.Context(), stream.Config{Store: store, Session: strconv.Itoa(i), NoSync: true})
		if err != nil {
			t.Fatal(err)
		}
		note(t, s, "first")
		logs = append(logs, s)
		go func() {
			for _, err := range store.Follow(t.Context(), s.Session(), 0) {
				if err != nil {
					ended <- err
					return
				}
				following <- struct{}{}
			}
		}()
		select {
		case <-following:
		case err := <-ended:
			t.Fatal(err)
		}
	}
	for _, s := range logs {
		note(t, s, "second")
		<-following
		if err := errors.Join(s.Close(t.Context()), store.Delete(t.Context(), s.Session())); err != nil {
			t.Fatal(err)
		}
		if err := <-ended; !errors.Is(err, stream.ErrNotFound) {
			t.Fatalf("the follower of a deleted session ended with %v", err)
		}
	}
}
