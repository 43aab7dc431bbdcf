package memory

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/core"
)

// maxBriefings bounds how many sessions' briefings are kept. The log has the others.
const maxBriefings = 4096

const revisionTag = "<instructions_changed"

// briefing is what a session's main agent has been given of the instructions.
type briefing struct {
	mu        sync.Mutex
	given     [sha256.Size]byte
	revisions int
	next      int64 // the first event that has not been read

	// The newest recall, and its instructions before the log masked secrets in them.
	call core.Ref
	sent [sha256.Size]byte

	called sync.Map // the names of the user-only skills that its recalls triggered
}

func digest(text string) [sha256.Size]byte { return sha256.Sum256([]byte(text)) }

func (m *memory) briefing(session string) *briefing {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.briefings[session] == nil {
		if len(m.briefings) == maxBriefings {
			clear(m.briefings)
		}
		m.briefings[session] = &briefing{given: digest("")}
	}
	return m.briefings[session]
}

// revise notes a recall by the main agent. If that is a later one, and the session
// has not had these instructions, it returns the words that introduce them.
func (m *memory) revise(ctx context.Context, call *core.Call, instructions string, first bool) (notice string, err error) {
	b := m.briefing(call.Session)
	b.mu.Lock()
	defer b.mu.Unlock()
	if m.Events != nil && !first {
		for e, err := range m.Events(ctx, call.Session, b.next) {
			if err != nil {
				return "", fmt.Errorf("reading earlier recalls from the log: %w", err)
			}
			b.read(&e)
		}
	}
	b.call, b.sent = core.RefTo(call.ID), digest(instructions)
	if !first && b.sent != b.given {
		text := "The instructions below replace all that you were given from files before."
		if instructions == "" {
			text = "The instructions that you were given from files have been removed."
		}
		// The number keeps a return to an earlier text from being taken for a repeat.
		notice = fmt.Sprintf("%s revision=\"%d\">\n%s\n</instructions_changed>", revisionTag, b.revisions+1, text)
	}
	if m.Events == nil {
		if b.given = b.sent; notice != "" {
			b.revisions++
		}
	}
	return notice, nil
}

func (b *briefing) read(e *core.Event) {
	b.next = e.ID + 1
	switch {
	case e.Agent != "":
	case e.Action == core.KindCondensation && b.revisions > 0:
		clear(b.given[:]) // one that the controller did not plan may drop a revision
	case e.Observation == core.KindRecall:
		if strings.HasPrefix(e.Content, revisionTag) {
			b.revisions++
		} else if e.Extras.String("recall_type") != core.RecallWorkspace {
			return
		}
		if b.given = b.sent; e.Cause != b.call {
			b.given = digest(e.Extras.String("repo_instructions"))
		}
	}
}
