package mcpserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/registry"
)

const (
	// roundTrips is the first version of the protocol in which a server asks by
	// answering a call with its question, and the client then calls again.
	roundTrips  = "2026-07-28"
	approvalKey = "approval"
	noAnswer    = "the request for approval got no answer in time"
)

// ask puts a held action to the client's user. It returns nil once the action is
// decided, or else the result that carries the question.
func (s *Server) ask(ctx context.Context, c *call, question core.Event, request *mcp.CallToolRequest) *mcp.CallToolResult {
	action, can := question.About.ID, request.ClientCapabilities()
	if can == nil || can.Elicitation == nil || can.Elicitation.Form == nil && can.Elicitation.URL != nil {
		s.giveUp(question, fmt.Sprintf("it needs approval (%s), and this MCP client cannot ask for it; use one that supports elicitation", question.Content))
		return nil
	}
	params := &mcp.ElicitParams{
		Mode: "form",
		Message: plain.Text(fmt.Sprintf("Allow the action %q of the plugin %q?\nReason for asking: %s\nArguments: %s",
			c.tool.Kind, c.tool.Plugin, plain.Line(question.Content, 1000), question.Extras.Get("args"))),
		RequestedSchema: core.Object(`{"type":"object","properties":{}}`),
	}
	if aboutNetwork(question) {
		params.Message = plain.Line("Allow this for the rest of the session: "+question.Content+"?", 1000)
	}
	if request.ProtocolVersion() >= roundTrips {
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{approvalKey: params}, RequestState: s.await(c, question)}
	}
	waiting, cancel := context.WithTimeout(ctx, s.cfg.ApprovalTimeout)
	defer cancel()
	switch reply, err := request.Session.Elicit(waiting, params); {
	case ctx.Err() != nil:
		c.cancel()
	case errors.Is(err, context.DeadlineExceeded):
		s.giveUp(question, noAnswer)
	case err != nil:
		s.giveUp(question, "the MCP client failed to ask for approval: "+err.Error())
	default:
		s.decide(action, reply.Action == "accept", "")
	}
	return nil
}

// sentQuestion is one with whose answer the client will come back.
type sentQuestion struct {
	call   *call
	action int64
	timer  *time.Timer
}

// await returns the token with which the client answers this one question.
func (s *Server) await(c *call, question core.Event) string {
	token := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent[token] = &sentQuestion{c, question.About.ID, time.AfterFunc(s.cfg.ApprovalTimeout, func() {
		if s.take(token) != nil {
			s.giveUp(question, noAnswer)
		}
	})}
	return token
}

// take returns a question that is out, once.
func (s *Server) take(token string) *sentQuestion {
	s.mu.Lock()
	defer s.mu.Unlock()
	sent := s.sent[token]
	delete(s.sent, token)
	return sent
}

// resume applies the user's reply and returns its call, unless the question is no longer out.
func (s *Server) resume(params *mcp.CallToolParamsRaw) *call {
	sent := s.take(params.RequestState)
	if sent == nil {
		return nil
	}
	sent.timer.Stop()
	reply, _ := params.InputResponses[approvalKey].(*mcp.ElicitResult)
	s.decide(sent.action, reply != nil && reply.Action == "accept", "")
	return sent.call
}

// dropQuestions rejects what a call that has ended did not get to ask.
func (s *Server) dropQuestions(c *call) {
	for {
		select {
		case question := <-c.question:
			s.giveUp(question, noAnswer)
		default:
			return
		}
	}
}

func aboutNetwork(question core.Event) bool {
	return question.Extras.String("kind") == core.KindNetworkAccess
}

// giveUp rejects an action on which the user has not decided.
func (s *Server) giveUp(question core.Event, why string) {
	if aboutNetwork(question) {
		why = core.RemarkUnasked
	}
	s.decide(question.About.ID, false, why)
}

// decide records a decision, unless the action has been cancelled meanwhile.
func (s *Server) decide(action int64, approve bool, remark string) {
	if err := s.cfg.Session.Decide(action, approve, remark); err != nil && !errors.Is(err, registry.ErrNotHeld) && s.ctx.Err() == nil {
		s.cfg.Logger.Warn("a decision was not recorded", "action", action, "error", err)
	}
}
