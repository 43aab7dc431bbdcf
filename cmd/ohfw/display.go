package main

import (
	"context"
	"errors"
	"sync"
	"syscall"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// display prints a live session's events.
type display struct {
	sub *stream.Subscription
	// asked gets a value when a guard asks for the user's approval.
	asked chan struct{}
	// interrupt is called when the reader has left.
	interrupt func()

	mu      sync.Mutex
	printer printer
	failure error
}

// show starts printing the events that a session has gained since it was opened.
func show(session *ohfw.Session, p printer, interrupt func()) (d *display, err error) {
	d = &display{printer: p, asked: make(chan struct{}, 1), interrupt: interrupt}
	_, streams := p.(*transcript)
	d.sub, err = session.Stream().Subscribe(stream.Subscriber{ID: "main", Filter: stream.Filter{From: session.Stream().Resumed(), Progress: streams}, To: d})
	return d, err
}

func (d *display) Receive(ctx context.Context, e core.Event) error {
	_, err := d.ReceiveBatch(ctx, []core.Event{e})
	return err
}

func (d *display) ReceiveBatch(_ context.Context, events []core.Event) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, e := range events {
		d.printer.print(e)
		if e.Asks() {
			select {
			case d.asked <- struct{}{}:
			default:
			}
		}
	}
	if d.failure = d.printer.flush(); errors.Is(d.failure, syscall.EPIPE) {
		d.failure = &exitError{exitInterrupted, d.failure}
		d.interrupt()
	}
	return len(events), nil
}

// catchUp waits until all that is in the log is printed, however slow the reader.
func (d *display) catchUp() {
	if d.sub != nil {
		_ = d.sub.CatchUp(context.Background())
	}
}

// err returns why output was lost, if it was.
func (d *display) err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failure
}
