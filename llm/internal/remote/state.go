package remote

import (
	"encoding/json"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/llm"
)

// envelope is a message's State. Beside the protocol's data, it records what was left
// out of the request for this reply. That stays out from then on, so that later
// prompts extend this one, after a resume too.
type envelope struct {
	Owner string `json:"owner"`
	// Fresh says that the State of earlier messages was left out. Signatures can
	// cover everything before them.
	Fresh bool `json:"fresh,omitempty"`
	// Images, if set, says that only so many of the newest images were sent.
	Images *int            `json:"images,omitempty"`
	Data   json.RawMessage `json:"data,omitempty"`
}

// encode writes the job's body.
func (j *job) encode() (err error) {
	rules := j.api.Rules
	rules.SkipImages = j.chooseImages()
	rules.Alternate = j.allowFor&alternates != 0
	if j.allowFor&shortIDs != 0 {
		rules.ValidID = isShortID
	}
	req := &llm.Request{Session: j.req.Session, Agent: j.req.Agent, Messages: j.repairer.Repair(j.req.Messages, rules), Tools: j.req.Tools}
	if strings.TrimSpace(j.req.System) != "" {
		req.System = j.req.System
	}
	j.openStates(req.Messages)
	body := Body{Quirks: j.allowFor, model: j.Model, req: req}
	j.api.Write(&body, j.Model, req)
	j.body, err = body.finish()
	return err
}

func isShortID(id string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return len(id) == 9 && strings.Trim(id, allowed) == ""
}

// openStates replaces each State with the protocol's data in it, if that is to be sent.
func (j *job) openStates(messages []llm.Message) {
	j.hasState = false
	drop := j.noState
	for i, m := range slices.Backward(messages) {
		if m.State == nil {
			continue
		}
		var e envelope
		if !drop {
			e = j.unwrap(m.State)
		}
		messages[i].State = e.Data
		drop = drop || e.Fresh
		j.hasState = j.hasState || e.Data != nil
	}
}

// unwrap returns what a State holds, or nothing if this model did not write it.
func (m *Model) unwrap(state json.RawMessage) envelope {
	return m.states.Get(maphash.Bytes(m.seed, state), func() (e envelope, size int) {
		if json.Unmarshal(state, &e) != nil || e.Owner != m.owner {
			return envelope{}, 0
		}
		return e, len(state)
	})
}

// Pieces cuts a reply's text back into the blocks that it came in, given their sizes.
// Text that has changed since, as by masking, stays whole in the first.
func Pieces(text string, sizes []int) []string {
	pieces := make([]string, len(sizes))
	rest := text
	for i, size := range sizes {
		if size < 0 || size > len(rest) || i == len(sizes)-1 && size != len(rest) {
			clear(pieces)
			pieces[0] = text
			break
		}
		pieces[i], rest = rest[:size], rest[size:]
	}
	return pieces
}
