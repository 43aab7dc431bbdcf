package main

import (
	"context"
	"fmt"
	"time"

	"github.com/ohfw/ohfw/stream"
)

const reloadEvents = 10_000

func init() {
	register(row{
		name: "reload", order: 40, per: "event", rate: true, goal: 10,
		ours: reloadOurs, peerName: openHandsName, peer: openHands("reload", reloadEvents),
	})
}

// reloadOurs opens a log for reading, and takes from each event what the peer's objects hold ready.
func reloadOurs(ctx context.Context, dir string) (float64, error) {
	_, err := withStream(ctx, dir, false, func(s *stream.Stream) (float64, error) { return 0, appendThoughts(s, reloadEvents) })
	if err != nil {
		return 0, err
	}
	start, read := time.Now(), 0
	for event, err := range stream.NewFileStore(dir, nil).Read(ctx, session, 0) {
		if err != nil {
			return 0, err
		}
		if event.Action == "think" && event.Args.String("thought") == thought {
			read++
		}
	}
	micros := since(start, reloadEvents)
	if read != reloadEvents {
		return 0, fmt.Errorf("read %d events of %d", read, reloadEvents)
	}
	return micros, nil
}
