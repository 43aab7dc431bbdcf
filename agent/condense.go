package agent

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
)

// urgency says who asked for condensation.
type urgency int

const (
	onRequest  urgency = iota + 1 // the user, a plugin or the model
	onOverflow                    // the provider refused the prompt
)

// Bounds on a summary and on the text that it is written from, in characters.
const (
	minSummary    = 400
	maxSummary    = 16_000
	minTranscript = 800
	maxTranscript = 400_000
)

// cut is a plan for one condensation.
type cut struct {
	ids      []int64
	messages []llm.Message // those that go
	offset   int           // the number of messages before them
	task     string
	summary  string // the earlier one
	size     int    // of the messages
}

// plan returns the condensation that r needs before its next step, if any.
func (c *Controller) plan(r *run) *cut {
	cfg := &c.cfg.Condenser
	count, size := math.MaxInt, math.MaxInt
	if cfg.MaxEvents > 0 && len(r.items) > cfg.MaxEvents {
		count = cfg.MaxEvents / 2
	}
	if cfg.MaxTokens > 0 {
		fixed := r.overhead
		if box := c.tools.byDepth[r.depth]; box != nil {
			fixed = max(fixed, estimate(box.size))
		}
		if estimate(r.size)+fixed > cfg.MaxTokens {
			size = min(r.size/2, int(4*max(cfg.MaxTokens-fixed, 0)/2))
		}
	}
	if r.condense != 0 {
		size = min(size, r.size/2)
	}
	if count == math.MaxInt && size == math.MaxInt {
		return nil
	}
	k := r.cut(count, size, cfg.KeepFirst, false)
	if len(k.ids) == 0 && r.condense == onOverflow {
		k = r.cut(count, size, cfg.KeepFirst, true)
	}
	if len(k.ids) == 0 && r.condense == 0 {
		return nil
	}
	return k
}

// cut picks the oldest turns whose removal leaves at most count messages and size
// bytes. The opening turns, the workspace context, the current instructions, and the
// user's last message with what it called up stay. So do the results that the model
// has not seen yet, unless all is set.
func (v *view) cut(count, size, keepFirst int, all bool) *cut {
	k := &cut{ids: []int64{}}
	lastSaid, unseen := -1, len(v.items)-1
	for i, it := range v.items {
		switch {
		case it.kind == itemSaid:
			lastSaid = i
		case it.kind == itemSummary && v.messages[i].Text != noSummary:
			k.summary = strings.TrimPrefix(v.messages[i].Text, summaryHeading)
		case v.messages[i].Role == llm.RoleAssistant:
			unseen = i
		}
	}
	opening := 0 // turns kept so far, from the first message on
	for i := 0; i < len(v.items); i = v.turnEnd(i) {
		switch kind := v.items[i].kind; {
		case kind != itemPlain && kind != itemSaid:
		case opening < max(keepFirst, 1) && (opening > 0 || kind == itemSaid):
			opening++
		case i == lastSaid:
		case i >= unseen && (!all || kind == itemSaid), len(v.items)-len(k.messages) <= count && v.size-k.size <= size:
		default:
			if len(k.ids) == 0 {
				k.offset = i
			}
			k.add(v, i)
		}
	}
	if lastSaid >= 0 {
		k.task = v.messages[lastSaid].Text
	}
	slices.Sort(k.ids)
	k.ids = slices.Compact(k.ids)
	return k
}

func (k *cut) add(v *view, turn int) {
	for i := turn; i < v.turnEnd(turn); i++ {
		if k.ids = append(k.ids, v.items[i].id); v.items[i].answer > 0 {
			k.ids = append(k.ids, v.items[i].answer)
		}
		k.messages = append(k.messages, v.messages[i])
		k.size += sizeOf(&v.messages[i])
	}
}

// overflowed returns the event that follows a prompt which was refused as too long.
func (c *Controller) overflowed(r *run, err error) core.Event {
	if c.cfg.Condenser.StopOnOverflow {
		return c.failure(CauseModelError, fmt.Errorf("%w; set [agent] enable_history_truncation to let older steps be condensed", err))
	}
	if k := r.cut(0, 0, c.cfg.Condenser.KeepFirst, true); len(k.ids) == 0 && utf8.RuneCountInString(k.summary) <= minSummary {
		return c.failure(CauseModelError, fmt.Errorf("the prompt cannot shrink further: the instructions, tools and task alone overflow the model's context window; "+
			"use a model with a larger window, fewer tools or a shorter task (%w)", err))
	}
	return r.action(core.KindCondensationRequest, "", r.last)
}

var errNoSummary = &llm.Error{
	ID:      llm.ErrBadReply,
	Message: `the summary is empty; resume the session to ask again, raise the summarising model's max_output_tokens, or set [condenser] type = "recent"`,
}

// condense returns the event that carries out the plan.
func (k *cut) condense(t *turn) ([]core.Event, error) {
	c := t.c
	args := core.CondensationArgs{Forgotten: k.ids}
	model := c.cfg.Condenser.Model
	if model == nil {
		model = c.cfg.Model
	}
	e := t.run.action(core.KindCondensation, "", t.prompt)
	switch {
	case len(k.ids) == 0 && t.urgency == onOverflow: // Only the summary is left to shrink.
		args.Summary = clip(k.summary, max(utf8.RuneCountInString(k.summary), minSummary)/2)
	case len(k.ids) > 0 && model != nil && !c.cfg.Condenser.NoSummary:
		reply, totals, budget, err := k.summarise(t, model)
		if err == nil && strings.TrimSpace(reply.Text) == "" {
			err = errNoSummary
		}
		if err != nil && !errors.Is(err, llm.ErrOverflow) {
			return nil, fmt.Errorf("the older steps could not be summarised: %w", err)
		}
		if err == nil {
			limit := min(maxSummary, budget/2, len(k.summary)+k.size/2)
			args.Summary = clip(strings.TrimSpace(reply.Text), max(limit, minSummary))
			e.More = withMetrics(nil, totals, reply).Object()
		}
	}
	if args.Summary != "" {
		args.SummaryOffset = new(k.offset + 1) // OpenHands counts the system message.
	}
	e.Args = core.ObjectOf(args)
	return []core.Event{e}, nil
}

// summarise halves its request until the model accepts it, and returns the size that fitted.
func (k *cut) summarise(t *turn, model llm.Model) (reply *llm.Reply, totals Totals, budget int, err error) {
	cfg := &t.c.cfg.Condenser
	if budget = maxTranscript; cfg.MaxTokens > 0 {
		budget = int(max(min(2*cfg.MaxTokens, maxTranscript), minTranscript))
	}
	for {
		text := k.transcript(budget, cfg.MaxEventLength)
		req := llm.Request{System: summarySystem, Messages: []llm.Message{{Role: llm.RoleUser, Text: text}}, OnRetry: t.onRetry}
		reply, totals, err = t.generate(t.ctx, model, &req, 0)
		if !errors.Is(err, llm.ErrOverflow) || min(budget, len(text)) <= minTranscript {
			return reply, totals, budget, err
		}
		budget = max(min(budget, len(text))/2, minTranscript)
	}
}

// transcript writes out what is to be summarised, in about budget characters.
func (k *cut) transcript(budget, eventLimit int) string {
	head := "The user's latest request:\n" + clip(k.task, min(budget/8, eventLimit)) + "\n\n"
	if k.summary != "" {
		head += "Earlier notes:\n" + clip(k.summary, budget/2) + "\n\n"
	}
	var entries []string
	for _, m := range k.messages {
		if m.Text != "" {
			entries = append(entries, "["+string(m.Role)+"] "+m.Text)
		}
		for _, call := range m.ToolCalls {
			entries = append(entries, "[call] "+call.Name+" "+call.Arguments)
		}
	}
	// Short entries stay whole, and the long ones share what is left.
	room := max(budget-len(head), minTranscript/4)
	lengths := make([]int, len(entries))
	for i, entry := range entries {
		lengths[i] = min(len(entry), eventLimit) + 1
	}
	slices.Sort(lengths)
	for i, left := 0, room; i < len(lengths); i++ {
		if share := left / (len(lengths) - i); lengths[i] > share {
			eventLimit = min(eventLimit, max(share-1, 120))
			break
		}
		left -= lengths[i]
	}
	for i, entry := range entries {
		entries[i] = clip(entry, eventLimit)
	}
	return head + "Steps to be erased:\n" + clip(strings.Join(entries, "\n"), room)
}

// condensed applies a condensation event, whoever wrote it and wherever it cuts.
func (r *run) condensed(e *core.Event) {
	var args core.CondensationArgs
	_ = e.Args.Decode(&args) // What does not fit is left empty, and forgets nothing.
	slices.Sort(args.Forgotten)
	at := r.forget(func(id int64) bool {
		_, listed := slices.BinarySearch(args.Forgotten, id)
		return listed || args.Start != nil && args.End != nil && *args.Start <= id && id <= *args.End
	})
	r.condense, r.overhead = 0, 0
	m := llm.Message{Role: llm.RoleUser, Text: noSummary}
	if args.Summary != "" {
		m.Text = summaryHeading + args.Summary
	}
	switch old := r.summary(); {
	case old >= 0 && args.Summary != "":
		r.set(old, m)
	case old < 0 && (at >= 0 || args.Summary != ""):
		if at < 0 {
			at = len(r.items)
		}
		r.insert(at, item{id: e.ID, kind: itemSummary}, m)
	}
}
