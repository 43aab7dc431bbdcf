package agent

import (
	"crypto/sha256"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"unicode"

	"github.com/ohfw/ohfw/core"
)

// How often a pattern must occur to be a loop.
const (
	sameResults   = 4
	sameErrors    = 3
	sameMessages  = 3
	alternations  = 6 // steps, so each of the two occurs three times
	condensations = 10
)

// history holds an agent's latest steps as hashes. Each method takes a step, and
// describes the loop that it completes, if any.
type history struct {
	seed      maphash.Seed
	steps     [alternations]step // the newest first
	condensed int                // times since the last step
}

type step struct {
	action, result uint64
	failed, valid  bool
}

func (h *history) hash(kind, text string) uint64 {
	if h.seed == (maphash.Seed{}) {
		h.seed = maphash.MakeSeed()
	}
	return 31*maphash.String(h.seed, kind) + maphash.String(h.seed, text)
}

// push adds a step and returns how many in a row are like it.
func (h *history) push(s step) int {
	copy(h.steps[1:], h.steps[:])
	s.valid = true
	h.steps[0], h.condensed = s, 0
	n := 1
	for n < len(h.steps) && s == h.steps[n] {
		n++
	}
	return n
}

func (h *history) found(format string, args ...any) string {
	*h = history{}
	return fmt.Sprintf(format, args...)
}

func (h *history) answered(kind string, args core.Object, e *core.Event) string {
	s := step{action: h.hash(kind, string(args)), failed: e.Observation == core.KindError || e.Observation == core.KindUserRejected}
	switch code, _ := exitCode(e); {
	case code == core.StillRunning && args.String("command") == "": // Waiting for a command is progress.
		*h = history{}
		return ""
	case code > 0:
		s.result = uint64(code) + h.gist(e.Content)
	case !s.failed:
		s.result = h.hash(e.Content, "")
		if e.Observation != core.KindRun {
			s.result += h.hash("", string(e.Extras))
		}
	}
	n, p := h.push(s), &h.steps
	switch {
	case s.failed && n >= sameErrors && kind == "":
		return h.found("%d replies in a row failed", n)
	case s.failed && n >= sameErrors:
		return h.found("the same %.64s call failed %d times in a row", kind, n)
	case n >= sameResults:
		return h.found("the same %.64s call had the same result %d times in a row", kind, n)
	case p[5].valid && p[0] == p[2] && p[2] == p[4] && p[1] == p[3] && p[3] == p[5]:
		return h.found("two steps alternated %d times with the same results", alternations/2)
	}
	return ""
}

// gist hashes the words of a failing command's output, in any order, apart from those that
// change from one run to the next: numbers, times, addresses, random ids and temporary names.
func (h *history) gist(text string) (sum uint64) {
	joins := func(r rune) bool { return r == '-' || r == '.' || r == '_' }
	for name := range strings.FieldsFuncSeq(text, func(r rune) bool { return !joins(r) && !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		if strings.HasPrefix(name, "tmp") || len(name) >= 16 && strings.Trim(name, hexDigits+"-.") == "" {
			continue
		}
		for word := range strings.FieldsFuncSeq(name, joins) {
			if steady(word) {
				sum += h.hash("", word)
			}
		}
	}
	return sum
}

const hexDigits = "0123456789abcdef"

// steady reports whether a word is plain, a name such as "v2", or a short commit id.
func steady(word string) bool {
	digits := 0
	for _, r := range word {
		if unicode.IsDigit(r) {
			digits++
		}
	}
	return digits == 0 || digits <= 3 && len(word) < 16 && word[0] > '9' ||
		digits < len(word) && len(word) >= 7 && len(word) <= 12 && strings.Trim(word, hexDigits) == ""
}

func (h *history) said(text string) string {
	if n := h.push(step{action: h.hash(core.KindMessage, text)}); n >= sameMessages {
		return h.found("the same message was sent %d times in a row", n)
	}
	return ""
}

// Bounds on a LoopDetector's memory.
const (
	maxWatchedActions = 256
	maxWatchedAgents  = 64
)

// LoopDetector finds the loops in a log, in bounded memory. It uses the rules
// that stop a live agent. Its zero value is ready for use.
type LoopDetector struct {
	agents map[string]*history
	open   []core.Event // the agents' latest actions without an answer
}

// Add takes the next event. If that completes a loop, Add describes it, and
// counting starts again. Otherwise it returns "".
func (d *LoopDetector) Add(e core.Event) string {
	own := e.Source == core.SourceAgent && e.Plugin == ""
	switch {
	case e.Action == core.KindMessage && fromUser(&e), e.Requested() == core.StateRunning:
		clear(d.agents)
	case e.Action == "" && e.Cause.Valid:
		for i, action := range d.open {
			if action.ID == e.Cause.ID {
				d.open = slices.Delete(d.open, i, i+1)
				return d.history(action.Agent).answered(action.Action, action.Args, &e)
			}
		}
	case own && e.NeedsAnswer() && e.Action != core.KindRecall:
		if len(d.open) == maxWatchedActions {
			d.open = slices.Delete(d.open, 0, 1)
		}
		d.open = append(d.open, core.Event{ID: e.ID, Agent: strings.Clone(e.Agent), Action: strings.Clone(e.Action), Args: digest(e.Args)})
	case own && e.Action == core.KindMessage:
		return d.history(e.Agent).said(e.Args.String("content"))
	case e.Plugin != "":
	case e.Observation == core.KindError:
		rec := readRecord(&e)
		return d.history(e.Agent).answered(rec.FunctionName, core.Object(rec.Arguments), &e)
	case e.Action == core.KindCondensation || e.Observation == "condense":
		h := d.history(e.Agent)
		if h.condensed++; h.condensed >= condensations {
			return h.found("the view was condensed %d times with no step between", condensations)
		}
	}
	return ""
}

// digest returns short arguments that compare as args do, and shares no memory with them.
func digest(args core.Object) core.Object {
	if len(args) <= 1024 {
		return core.Object(strings.Clone(string(args)))
	}
	return core.Object(fmt.Sprintf(`{"command":"%x"}`, sha256.Sum256([]byte(args))))
}

func (d *LoopDetector) history(agent string) *history {
	if d.agents[agent] == nil {
		if d.agents == nil || len(d.agents) == maxWatchedAgents {
			d.agents = map[string]*history{}
		}
		d.agents[strings.Clone(agent)] = &history{}
	}
	return d.agents[agent]
}
