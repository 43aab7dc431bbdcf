package registry

import (
	"context"
	"slices"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// This file settles which open actions outlast a pause, a close or a crash.

// parked returns the open actions that wait for the user and so cannot have
// taken effect: held ones, resumable ones while another is held, and those
// queued behind either. With paused, all resumable ones count. The caller holds d.mu.
func (d *Dispatcher) parked(paused bool) map[*job]bool {
	jobs := slices.DeleteFunc(d.sorted(), (*job).asksForNetwork) // They end with the processes that ask.
	parked, blocked, seen := map[*job]bool{}, map[string]bool{}, map[string]bool{}
	waiting := paused || slices.ContainsFunc(jobs, (*job).held)
	for _, j := range jobs {
		lane := j.action.Agent
		if j.held() || waiting && !seen[lane] && d.resumable(j) {
			blocked[lane] = true
		}
		parked[j], seen[lane] = blocked[lane], true
	}
	return parked
}

func (d *Dispatcher) resumable(j *job) bool {
	e := d.registry.current().kinds[j.action.Action]
	return e != nil && e.Resumable
}

// obstacle returns a paused action behind which one of the user's would wait for
// ever, if there is one. The caller holds d.mu.
func (d *Dispatcher) obstacle() *job {
	if len(d.paused) == 0 {
		return nil
	}
	jobs := slices.DeleteFunc(d.sorted(), (*job).asksForNetwork)
	if slices.ContainsFunc(jobs, (*job).held) {
		return nil
	}
	jobs = slices.DeleteFunc(jobs, func(j *job) bool { return j.action.Agent != "" })
	direct := func(j *job) bool { return !j.action.Cause.Valid && j.action.Plugin == "" }
	if len(jobs) > 1 && d.resumable(jobs[0]) && slices.ContainsFunc(jobs[1:], direct) {
		return jobs[0]
	}
	return nil
}

// recover settles the actions that are open among the first end events.
func (d *Dispatcher) recover(ctx context.Context, end int64) error {
	open := d.stream.Unanswered()
	if len(open) == 0 || open[0] >= end {
		return nil
	}
	stopped := core.NoID
	for e, err := range stream.Search(ctx, d.stream.Store(), d.stream.Session(), stream.Query{From: open[0], Before: end}) {
		if err != nil {
			return err
		}
		if _, ok := slices.BinarySearch(open, e.ID); ok {
			d.newJob(e).resumed = true
		} else if d.note(e); e.Requested() == core.StateStopped {
			stopped = e.ID
		}
	}
	parked := d.parked(false)
	var queued []*job
	for _, j := range d.sorted() {
		switch {
		case parked[j] && j.action.ID > stopped:
			queued = append(queued, j)
		case parked[j]:
			d.abort(j, cancelled("the user stopped the session"))
		case j.decision == core.StateUserRejected:
			d.answer(j, rejection(j.remark))
		default:
			d.abort(j, core.Errorf(core.ErrInterrupted, "The host stopped before this action was answered. It may or may not have taken effect, and was not run again."))
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, j := range queued {
		d.enqueue(j)
	}
	return d.stream.Sync()
}
