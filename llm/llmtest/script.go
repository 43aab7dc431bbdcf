// Package llmtest has scripted models for tests: [Model] runs in process, and
// [Server] speaks Chat Completions, Responses and Anthropic's Messages over real HTTP.
//
// Both play their turns in order, one for each request, and refuse what the real
// APIs refuse. A refused request uses no turn. A request after the last turn fails.
package llmtest

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/llm"
)

// Turn is the answer to one request.
type Turn struct {
	Text string
	// Calls get an id if they have none.
	Calls []llm.ToolCall
	// Thinking is reasoning. A Server requires it back, signed, with this turn's calls.
	Thinking  string
	Truncated bool
	// Usage defaults to one token for every four bytes, at an unknown price.
	Usage *llm.Usage

	// Fail answers with that kind of failure instead.
	Fail llm.ErrorID
	// Cut breaks the connection after the text, and halfway through the last call.
	Cut bool
	// Silent stops at the same place, and waits until the caller gives up.
	Silent bool

	// Status and Body are a raw HTTP response, for a Server only. Status defaults to
	// 200, and then Body is sent as an event stream unless Header says otherwise.
	Status int
	Body   string
	// Header is added to a Server's response.
	Header http.Header

	// Func computes the turn from the request. It may block.
	Func func(*llm.Request) Turn
	// Repeat makes this turn answer every request from here on.
	Repeat bool
}

// Say is a turn of plain text.
func Say(text string) Turn { return Turn{Text: text} }

// Call is a turn that calls one tool with the given JSON text.
func Call(name, arguments string) Turn { return Turn{}.And(name, arguments) }

// And returns the turn with one more tool call.
func (t Turn) And(name, arguments string) Turn {
	t.Calls = append(slices.Clip(t.Calls), llm.ToolCall{Name: name, Arguments: arguments})
	return t
}

// Each answers every remaining request with f.
func Each(f func(*llm.Request) Turn) Turn { return Turn{Func: f, Repeat: true} }

// script is what Model and Server share.
type script struct {
	mu     sync.Mutex
	turns  []Turn
	calls  int
	window int64
}

// Add appends turns to the script.
func (s *script) Add(turns ...Turn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turns = append(s.turns, turns...)
}

// Remaining returns the number of turns not yet played.
func (s *script) Remaining() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.turns)
}

// SetContextWindow makes a prompt of more than that many tokens overflow, at one
// for every four bytes. Zero is no limit.
func (s *script) SetContextWindow(tokens int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window = tokens
}

// next checks the request and returns its turn, with ids and usage filled in.
func (s *script) next(req *llm.Request) (Turn, *llm.Error) {
	if err := checkPairs(req.Messages); err != nil {
		return Turn{}, badRequest(err)
	}
	prompt := promptTokens(req)
	t, err := s.take(prompt)
	if err != nil {
		return Turn{}, err
	}
	for t.Func != nil {
		t = t.Func(req)
	}
	t.Calls = slices.Clone(t.Calls)
	size := len(t.Text) + len(t.Thinking)
	s.mu.Lock()
	for i, c := range t.Calls {
		s.calls++
		t.Calls[i].ID = cmp.Or(c.ID, fmt.Sprintf("call_%d", s.calls))
		size += len(c.Name) + len(c.Arguments)
	}
	s.mu.Unlock()
	if t.Usage == nil {
		t.Usage = &llm.Usage{PromptTokens: prompt, CompletionTokens: tokens(size)}
	}
	return t, nil
}

func (s *script) take(prompt int64) (Turn, *llm.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.window > 0 && prompt > s.window {
		return Turn{}, &llm.Error{ID: llm.ErrOverflow, Message: fmt.Sprintf("%d tokens > %d maximum", prompt, s.window)}
	}
	if len(s.turns) == 0 {
		return Turn{}, &llm.Error{ID: llm.ErrBadRequest, Message: "llmtest: the script has no more turns"}
	}
	t := s.turns[0]
	if !t.Repeat {
		s.turns = s.turns[1:]
	}
	return t, nil
}

func badRequest(err error) *llm.Error {
	return &llm.Error{ID: llm.ErrBadRequest, Message: err.Error()}
}

// promptTokens returns the size of a prompt as the scripted models count it: one token for
// every four bytes of text, tool definitions included, and 100 for an image.
func promptTokens(req *llm.Request) int64 {
	size := len(req.System)
	for _, t := range req.Tools {
		size += len(t.Name) + len(t.Description) + len(t.Schema)
	}
	for _, m := range req.Messages {
		size += len(m.Text) + 400*len(m.Images)
		for _, c := range m.ToolCalls {
			size += len(c.Name) + len(c.Arguments)
		}
	}
	return tokens(size)
}

func tokens(bytes int) int64 { return int64(bytes+3) / 4 }

// checkPairs requires that each call is answered once, before any other message.
func checkPairs(messages []llm.Message) error {
	if len(messages) == 0 {
		return errors.New("messages: at least one message is required")
	}
	var open []string
	for i, m := range messages {
		if m.Role == llm.RoleTool {
			at := slices.Index(open, m.CallID)
			if at < 0 {
				return fmt.Errorf("messages.%d: the tool result %q answers no open call of the message before", i, m.CallID)
			}
			open = slices.Delete(open, at, at+1)
			continue
		}
		if len(open) > 0 {
			break
		}
		for _, c := range m.ToolCalls {
			if c.ID == "" || slices.Contains(open, c.ID) {
				return fmt.Errorf("messages.%d: the call id %q is empty or repeated", i, c.ID)
			}
			open = append(open, c.ID)
		}
	}
	if len(open) > 0 {
		return fmt.Errorf("messages: tool calls were not followed at once by their results: %s", strings.Join(open, ", "))
	}
	return nil
}

// pieces splits text into words, as a stream would deliver it.
func pieces(text string) []string {
	return slices.DeleteFunc(strings.SplitAfter(text, " "), func(s string) bool { return s == "" })
}
