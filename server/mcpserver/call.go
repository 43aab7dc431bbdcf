package mcpserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/arguments"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

// tokenField is the field of an action that ties it to its call.
const tokenField = "mcp_call"

// call is one tool call. It spans two requests if the client is asked for
// approval in the way of the protocol's later versions.
type call struct {
	token    string
	tool     registry.Tool
	cancel   context.CancelFunc
	admit    func()
	progress chan string     // dropped while the client lags
	question chan core.Event // the verdicts that hold its action, or a question about the network
	done     chan *mcp.CallToolResult

	action int64 // guarded by Server.mu
}

// watch passes progress and questions to their calls, until the session ends. It never waits for the client.
func (s *Server) watch(events iter.Seq2[core.Event, error]) error {
	for e, err := range events {
		if err != nil {
			return err
		}
		s.mu.Lock()
		if c := s.byToken[e.More.String(tokenField)]; c != nil && e.Action != "" && e.Plugin == "" {
			c.action, s.byID[e.ID] = e.ID, c
			c.admit()
		}
		c, asks := s.byID[e.About.ID], e.Asks()
		if asks && aboutNetwork(e) && len(s.byID) > 0 { // The call that is running carries the question.
			c = s.byID[slices.Min(slices.Collect(maps.Keys(s.byID)))]
		}
		if asks && c != nil {
			offer(c.question, e)
		}
		s.mu.Unlock()
		switch {
		case !e.About.Valid:
		case asks && c == nil:
			s.giveUp(e, "it needs approval, and belongs to no call in which the user could be asked")
		case c != nil && e.Observation == stream.KindProgress:
			offer(c.progress, e.Content)
		}
	}
	return stream.ErrClosed
}

func offer[T any](to chan T, value T) {
	select {
	case to <- value:
	default:
	}
}

// start appends the action for a call.
func (s *Server) start(tool registry.Tool, args core.Object) *call {
	ctx, cancel := context.WithCancel(s.ctx)
	c := &call{
		token: rand.Text(), tool: tool, cancel: cancel, admit: sync.OnceFunc(s.admit), action: core.NoID,
		progress: make(chan string, 256), question: make(chan core.Event, 16), done: make(chan *mcp.CallToolResult, 1),
	}
	s.mu.Lock()
	s.byToken[c.token] = c
	s.mu.Unlock()
	action := core.NewAction(core.SourceAgent, tool.Kind, tool.Arguments(args))
	action.More = action.More.With(tokenField, c.token)
	go func() {
		defer cancel()
		answer, err := s.cfg.Session.DoEvent(ctx, action)
		c.admit()
		s.mu.Lock()
		delete(s.byToken, c.token)
		delete(s.byID, c.action)
		s.mu.Unlock()
		s.dropQuestions(c)
		c.done <- result(answer, err)
		if ctx.Err() == nil {
			s.Refresh(ctx) // A plugin's tools may depend on what it has done.
		}
	}()
	return c
}

// callable is a tool that the client may call.
type callable struct {
	registry.Tool
	repair func(given core.Object) (core.Object, error)
}

// accept returns a client's arguments as the tool's schema has them. They are a model's, as a rule.
func (c callable) accept(given json.RawMessage) (core.Object, error) {
	args, err := arguments.Parse(string(given))
	if err != nil {
		return "", core.Errorf(core.ErrInvalidArguments, "The arguments of %q are not a JSON object: %v.", c.Name, err)
	}
	return c.repair(args)
}

func (s *Server) handle(ctx context.Context, tool callable, request *mcp.CallToolRequest) *mcp.CallToolResult {
	var c *call
	if request.Params.RequestState != "" {
		s.admit()
		if c = s.resume(request.Params); c == nil {
			return result(core.Event{}, core.Errorf(core.ErrDenied, "The request for approval has expired or was answered already. Nothing was run for this answer."))
		}
	} else {
		args, err := tool.accept(request.Params.Arguments)
		if err != nil {
			_, unlogged := s.cfg.Session.Append(core.Failure(err))
			s.admit()
			return result(core.Event{}, cmp.Or(unlogged, err))
		}
		c = s.start(tool.Tool, args)
	}
	token := request.Params.GetProgressToken()
	for pieces, cancelled := 0, ctx.Done(); ; {
		select {
		case done := <-c.done:
			return done
		case <-cancelled:
			c.cancel()
			cancelled = nil
		case text := <-c.progress:
			if pieces++; token != nil {
				// A client that is gone ends Serve.
				_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: float64(pieces), Message: text})
			}
		case question := <-c.question:
			if needsInput := s.ask(ctx, c, question, request); needsInput != nil {
				return needsInput
			}
		}
	}
}

// result turns an action's answer into the tool's.
func result(answer core.Event, err error) *mcp.CallToolResult {
	if err != nil {
		return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf("%s: %v", core.IDOf(err), err)}}}
	}
	r := &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text(answer)}}}
	var urls []string
	_ = json.Unmarshal([]byte(answer.Extras.Get("image_urls")), &urls) // Most answers have none.
	for _, url := range urls {
		mime, encoded, ok := strings.Cut(strings.TrimPrefix(url, "data:"), ";base64,")
		if data, err := base64.StdEncoding.DecodeString(encoded); ok && err == nil {
			r.Content = append(r.Content, &mcp.ImageContent{MIMEType: mime, Data: data})
		}
	}
	if extras := answer.Extras.Without("image_urls"); extras != "" {
		r.Meta = mcp.Meta{"ohfw/extras": extras}
	}
	return r
}

// text is what a client's model must see of an answer, as few clients show it _meta.
func text(answer core.Event) string {
	var run core.RunExtras
	if answer.Observation == core.KindRun && answer.Extras.Decode(&run) == nil {
		parts := []string{run.Metadata.Prefix, strings.TrimSuffix(answer.Content, "\n"), run.Metadata.Suffix}
		if code := run.Metadata.ExitCode; code != core.StillRunning {
			parts = append(parts, fmt.Sprintf("[exit code %d]", code))
		}
		return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n")
	}
	if answer.Content == "" {
		return string(answer.Extras.Without("image_urls"))
	}
	return answer.Content
}
