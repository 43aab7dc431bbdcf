package natsstore_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/stream"
)

// BenchmarkTail reads the last 50 events of a short and of a long session.
func BenchmarkTail(b *testing.B) {
	for _, n := range []int{1000, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			c := natstest.New(b, natstest.Config{})
			cfg := settings(c)
			store, js := connect(b, cfg), client(b, c.URL)
			for id := range n { // Records are published directly, as appends that wait in turn would take minutes.
				_, err := js.PublishMsgAsync(&nats.Msg{
					Subject: cfg.Prefix + ".log.s", Header: nats.Header{"Ohfw-Id": {fmt.Sprint("node-1.e.", id+1)}}, Data: line(id),
				}, jetstream.WithStallWait(time.Minute))
				must(b, err)
			}
			<-js.PublishAsyncComplete()
			for b.Loop() {
				if got, err := stream.Tail(b.Context(), store, "s", stream.Query{Limit: 50}); err != nil || len(got) != 50 || got[49].ID != int64(n-1) {
					b.Fatal(len(got), err)
				}
			}
		})
	}
}

// BenchmarkIdleSessions measures what open sessions cost. Run it with -benchtime 1x.
func BenchmarkIdleSessions(b *testing.B) {
	const n = 20_000
	c := natstest.New(b, natstest.Config{})
	cfg := settings(c)
	cfg.LeaseTimeout = 0
	l := newLink(b, &cfg)
	store, js := connect(b, cfg), client(b, c.URL)
	memory := func() (client, server float64) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Servers[0].Process.Pid))
		_, resident, _ := strings.Cut(string(status), "RssAnon:")
		if _, err := fmt.Sscan(resident, &server); err != nil {
			b.Skip("the server's memory is measured only on Linux")
		}
		return float64(stats.HeapAlloc + stats.StackInuse), server * 1024
	}
	streams := make([]*stream.Stream, n)
	each := func(unit string, do func(i int) error) {
		var group errgroup.Group
		group.SetLimit(100)
		start := time.Now()
		for i := range n {
			group.Go(func() error { return do(i) })
		}
		must(b, group.Wait())
		b.ReportMetric(n/time.Since(start).Seconds(), unit)
	}
	clientBefore, serverBefore := memory()
	each("opens/s", func(i int) (err error) {
		streams[i], err = stream.Open(b.Context(), stream.Config{Store: store, Session: fmt.Sprintf("%032d", i)})
		return err
	})
	clientAfter, serverAfter := memory()
	b.ReportMetric((clientAfter-clientBefore)/n, "client-B/session")
	b.ReportMetric((serverAfter-serverBefore)/n, "server-B/session")

	before := l.sent.Load() + l.received.Load()
	time.Sleep(10 * time.Second)
	b.ReportMetric(float64(l.sent.Load()+l.received.Load()-before)/10, "idle-B/s/node")

	stored := state(b, js, cfg, "log", "none").Bytes
	each("appends/s", func(i int) error { return note(streams[i], "") })
	text, _ := history(b, store, streams[0].Session())[0].MarshalJSON()
	b.ReportMetric(float64(state(b, js, cfg, "log", "none").Bytes-stored)/n-float64(len(text)), "extra-B/event")
	each("syncs/s", func(i int) error { return streams[i].Sync() })
	each("closes/s", func(i int) error { return streams[i].Close(b.Context()) })
}
