package agent

import (
	"slices"

	"github.com/ohfw/ohfw/llm"
)

// view is the conversation that a model sees. It changes in place as events
// come, and is a valid prompt at every moment.
type view struct {
	messages []llm.Message
	items    []item // one for each message
	size     int    // bytes
}

// item ties a message to its events.
type item struct {
	id     int64
	answer int64 // the observation that answered id, or 0
	kind   itemKind
}

type itemKind uint8

const (
	itemPlain    itemKind = iota
	itemSaid              // by the user
	itemContext           // the workspace context
	itemRevision          // the instructions that replaced those in the context
	itemRecalled          // for the user's last message
	itemSummary           // of what was forgotten
)

// release lets condensation take the items of a kind.
func (v *view) release(kind itemKind) {
	for i := range v.items {
		if v.items[i].kind == kind {
			v.items[i].kind = itemPlain
		}
	}
}

// imageSize is the length of text that costs about as much as an image.
const imageSize = 5000

func sizeOf(m *llm.Message) int {
	size := 16 + len(m.Text) + imageSize*len(m.Images)
	for _, c := range m.ToolCalls {
		size += 16 + len(c.Name) + len(c.Arguments)
	}
	return size
}

// estimate returns about how many tokens that many bytes are.
func estimate(size int) int64 { return int64(size / 4) }

func (v *view) insert(at int, it item, m llm.Message) {
	if len(v.items) == cap(v.items) { // Doubling copies less than append would.
		v.messages, v.items = slices.Grow(v.messages, len(v.items)), slices.Grow(v.items, len(v.items))
	}
	v.messages, v.items = slices.Insert(v.messages, at, m), slices.Insert(v.items, at, it)
	v.size += sizeOf(&m)
}

func (v *view) set(at int, m llm.Message) {
	v.size += sizeOf(&m) - sizeOf(&v.messages[at])
	v.messages[at] = m
}

// index finds an event's message, which is near the end, or returns -1.
func (v *view) index(id int64, role llm.Role) int {
	for i := len(v.items) - 1; i >= 0; i-- {
		if v.items[i].id == id && v.messages[i].Role == role {
			return i
		}
	}
	return -1
}

// turnEnd returns the end of the turn that starts at i: one message, with the results of its calls.
func (v *view) turnEnd(i int) int { return i + 1 + len(v.messages[i].ToolCalls) }

// forget removes each turn that holds an event which gone matches, so that calls
// and results stay paired. It returns where the first was, or -1.
func (v *view) forget(gone func(event int64) bool) int {
	old, first := *v, -1
	*v = view{}
	for i := 0; i < len(old.items); i = old.turnEnd(i) {
		if slices.ContainsFunc(old.items[i:old.turnEnd(i)], func(it item) bool {
			return it.kind != itemSummary && (gone(it.id) || it.answer > 0 && gone(it.answer))
		}) {
			if first < 0 {
				first = len(v.items)
			}
			continue
		}
		for j := i; j < old.turnEnd(i); j++ {
			v.insert(len(v.items), old.items[j], old.messages[j])
		}
	}
	return first
}

// summary returns the index of the summary, or -1.
func (v *view) summary() int {
	return slices.IndexFunc(v.items, func(it item) bool { return it.kind == itemSummary })
}
