package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
)

// stall sends a GET, and reads no more of the response than its headers.
func (f *fixture) stall(path string) io.Reader {
	f.t.Helper()
	conn, err := net.Dial("tcp", f.web.Listener.Addr().String())
	must(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	req, err := http.NewRequest(http.MethodGet, f.url+"api/sessions/"+path, nil)
	must(f.t, err)
	req.Header.Set("Authorization", "Bearer "+f.Token())
	must(f.t, req.Write(conn))
	resp, err := http.ReadResponse(bufio.NewReader(conn), req) //nolint:bodyclose // Closing would read it.
	must(f.t, err)
	return resp.Body
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// note returns an event of a size, in which any piece out of place would show.
func note(size int) core.Event {
	var text strings.Builder
	for text.Len() < size {
		fmt.Fprintf(&text, "%01023d ", text.Len())
	}
	return core.NewObservation("note", text.String(), nil)
}

func TestStalledClientsShareOneCopyOfALargeEvent(t *testing.T) {
	f := start(t)
	f.create("s")
	large := note(8 << 20)
	before := liveHeap()
	for range 100 {
		f.stall("s/stream")
	}
	healthy := f.listen("s/stream")
	_, err := f.host.Live("s").Append(large)
	must(t, err)
	if healthy.event(0).Content != large.Content {
		t.Error("the event changed on its way")
	}
	for _, path := range []string{"s/stream", "s/events", "s/events/0", "s/events/0/chain"} {
		for range 4 {
			f.stall(path)
		}
	}
	_, err = f.host.Live("s").Append(core.NewObservation("note", "small", nil))
	must(t, err)
	healthy.event(1)
	// The healthy client's own buffer is 16 MiB of this.
	if grown := (liveHeap() - before) >> 20; grown > 80 {
		t.Errorf("the clients hold %d MiB", grown)
	}
}

func TestAStalledClientGoesOnWithAnEventThatLeftTheShelf(t *testing.T) {
	f := start(t)
	large := note(8 << 20)
	f.write("s", 1, func(int64) core.Event { return large })
	stalled := f.stall("s/events/0")
	other := note(1 << 20)
	for id := range int64(2 * shelfSize >> 20) {
		f.shelf.keep(eventKey{session: "other", id: id}, other)
	}
	f.shelf.mu.Lock()
	size := f.shelf.size
	f.shelf.mu.Unlock()
	if size > shelfSize {
		t.Errorf("the shelf holds %d bytes", size)
	}
	body, err := io.ReadAll(stalled)
	must(t, err)
	if e, err := core.ParseEvent(string(body)); err != nil || e.Content != large.Content {
		t.Errorf("got %d bytes: %v", len(body), err)
	}
}

func TestAChainThatOutgrowsAParcelArrivesWhole(t *testing.T) {
	f := start(t)
	link := note(largeEvent / 2)
	f.write("s", maxCauses, func(id int64) core.Event {
		e := core.NewAction(core.SourceAgent, core.KindMessage, core.MessageArgs{Content: link.Content})
		if id > 0 {
			e.Cause = core.RefTo(id - 1)
		}
		return e
	})
	got := f.page(fmt.Sprintf("s/events/%d/chain", maxCauses-1)).Events
	if len(got) != maxCauses {
		t.Fatalf("got %d events", len(got))
	}
	for id, e := range got {
		if e.ID != int64(id) || e.Args.String("content") != link.Content {
			t.Errorf("event %d changed on its way", id)
		}
	}
}

func TestAFollowerThatFallsBehindMissesNothing(t *testing.T) {
	f := start(t)
	f.create("s")
	const events = 3000
	followers := []*listener{f.listen("s/stream"), f.listen("s/stream?clip=32")}
	for id := range events {
		_, err := f.host.Live("s").Stream().Append(note([]int{1, 3 << 10, 40 << 10}[id%50/24]))
		must(t, err)
		if id == events/2 {
			followers = append(followers, f.listen("s/stream"))
		}
	}
	for _, follower := range followers {
		for id := range int64(events) {
			follower.event(id)
		}
	}
}

func TestLongProgressArrivesInWholeCharacters(t *testing.T) {
	f := start(t)
	f.create("s")
	follower := f.listen("s/stream")
	f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo","args":{"text":"first"}}`)
	follower.event(0)
	text := strings.Repeat("€", largeEvent)
	f.call(202, "POST api/sessions/s/actions", `{"action":"gate","args":{"text":"`+text+`"}}`)
	follower.event(1)
	follower.event(2)
	for text != "" {
		piece := core.Object(follower.next()["data"]).String("content")
		rest, found := strings.CutPrefix(text, piece)
		if !found || piece == "" {
			t.Fatalf("got %.40q with %d bytes to go", piece, len(text))
		}
		text = rest
	}
	close(f.release)
}
