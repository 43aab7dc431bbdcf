package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/ohfw/ohfw/internal/natstest"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/stream/natsstore"
)

const (
	natsReplicas = 3
	natsSessions = 100
	natsEvents   = 500 // for each session
)

func init() {
	register(row{
		name: "nats-append", order: 100, per: "event", rate: true, goal: 0.8,
		ours: onCluster(natsOurs), peerName: "bare acknowledged JetStream publishes", peer: onCluster(natsBare),
	})
}

// onCluster gives work a new cluster. Both sides talk to their stream's leader,
// so that neither pays for a hop by chance.
func onCluster(work func(context.Context, *natstest.Cluster) (float64, error)) side {
	return func(ctx context.Context, dir string) (float64, error) {
		cluster, err := natstest.Start(dir, natstest.Config{Servers: natsReplicas})
		if err != nil {
			return 0, err
		}
		defer cluster.Close()
		return work(ctx, cluster)
	}
}

// inEverySession times the sessions, which each store their events one at a time.
func inEverySession(store func(session int) error) (float64, error) {
	var group errgroup.Group
	start := time.Now()
	for i := range natsSessions {
		group.Go(func() (err error) {
			for n := 0; n < natsEvents && err == nil; n++ {
				err = store(i)
			}
			return err
		})
	}
	err := group.Wait()
	return since(start, natsSessions*natsEvents), err
}

func natsOurs(ctx context.Context, cluster *natstest.Cluster) (micros float64, err error) {
	cfg := natsstore.Config{URL: cluster.URL, Replicas: natsReplicas}
	store, err := natsstore.Open(ctx, cfg)
	if err != nil {
		return 0, err
	}
	_ = store.Close()
	leader, err := cluster.Leader("ohfw_log")
	if err != nil {
		return 0, err
	}
	cfg.URL = leader.URL
	if store, err = natsstore.Open(ctx, cfg); err != nil {
		return 0, err
	}
	defer store.Close()
	secrets := new(stream.Secrets)
	secrets.Add(secret)
	var streams [natsSessions]*stream.Stream
	for i := range streams {
		if streams[i], err = stream.Open(ctx, stream.Config{Store: store, Session: fmt.Sprint("s", i), Secrets: secrets}); err != nil {
			return 0, err
		}
	}
	micros, err = inEverySession(func(i int) error { return appendThoughts(streams[i], 1) })
	for _, s := range streams {
		stored, lenErr := store.Len(ctx, s.Session())
		if err = errors.Join(err, lenErr, s.Close(ctx)); err == nil && stored != natsEvents {
			err = fmt.Errorf("a session has %d events, not %d", stored, natsEvents)
		}
	}
	return micros, err
}

// natsBare publishes a ready-made line with no condition, id or retry.
func natsBare(ctx context.Context, cluster *natstest.Cluster) (float64, error) {
	js, err := connectNATS(cluster.URL)
	if err != nil {
		return 0, err
	}
	defer js.Conn().Close()
	bare, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "bare", Subjects: []string{"bare.log.*"}, Replicas: natsReplicas})
	if err != nil {
		return 0, err
	}
	leader, err := cluster.Leader("bare")
	if err != nil {
		return 0, err
	}
	near, err := connectNATS(leader.URL)
	if err != nil {
		return 0, err
	}
	defer near.Conn().Close()
	action := think()
	action.ID, action.Time = natsEvents/2, time.Now()
	line, err := action.MarshalJSON()
	if err != nil {
		return 0, err
	}
	var subjects [natsSessions]string
	for i := range subjects {
		subjects[i] = fmt.Sprint("bare.log.s", i)
	}
	micros, err := inEverySession(func(i int) error {
		_, err := near.Publish(ctx, subjects[i], line)
		return err
	})
	if err != nil {
		return 0, err
	}
	info, err := bare.Info(ctx)
	if err == nil && info.State.Msgs != natsSessions*natsEvents {
		err = fmt.Errorf("the stream has %d messages, not %d", info.State.Msgs, natsSessions*natsEvents)
	}
	return micros, err
}

func connectNATS(url string) (jetstream.JetStream, error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	return jetstream.New(nc)
}
