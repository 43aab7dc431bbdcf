package main

import (
	"context"
	"os"
	"path/filepath"
	"time"
)

func init() {
	register(row{
		name: "roundtrip-durable", order: 30, per: "action", goal: 0.75,
		ours: roundtripOurs(true), peerName: "a bare write and fsync", peer: writeAndSync,
	})
}

// writeAndSync does the least that a durable log must: append one action's line, and sync.
func writeAndSync(_ context.Context, dir string) (float64, error) {
	action := think()
	action.Time = time.Now()
	line, err := action.MarshalJSON()
	if err != nil {
		return 0, err
	}
	line = append(line, '\n')
	f, err := os.OpenFile(filepath.Join(dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return timeEach(roundtrips, func() error {
		if _, err := f.Write(line); err != nil {
			return err
		}
		return f.Sync()
	})
}
