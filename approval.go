package ohfw

import (
	"context"
	"errors"
	"slices"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

// Approval is an action that awaits the user's decision.
type Approval struct {
	Session string      `json:"session"`
	Action  int64       `json:"action"` // the action's id
	Kind    string      `json:"kind"`
	Args    core.Object `json:"args"` // what will run, after any rewrite
	Guard   string      `json:"guard"`
	Reason  string      `json:"reason"`
}

// Held returns the actions that await approval, oldest first.
func (s *Session) Held() []Approval {
	var approvals []Approval
	for _, question := range s.dispatcher.Held() {
		approvals = append(approvals, Approval{
			Session: s.ID(), Action: question.About.ID, Kind: question.Extras.String("kind"),
			Args: question.Extras.Object("args"), Guard: question.Extras.String("guard"), Reason: question.Content,
		})
	}
	return approvals
}

// Decide approves or rejects a held action. The agent is told the remark on a
// rejection. For any other action the error wraps [registry.ErrNotHeld].
func (s *Session) Decide(action int64, approve bool, remark string) error {
	if err := s.keepSafeguards(false); err != nil {
		return err
	}
	return s.dispatcher.Decide(action, approve, remark)
}

// approveWith has a callback decide the actions that are held, now and later.
func (s *Session) approveWith(approve func(context.Context, Approval) bool) (err error) {
	filter := stream.Filter{From: s.stream.Len(), Kinds: []string{core.KindGuardVerdict}}
	if open := s.stream.Unanswered(); len(open) > 0 {
		filter.From = open[0]
	}
	s.approvals, err = s.stream.Subscribe(stream.Subscriber{ID: "approval", Filter: filter, To: core.SubscriberFunc(func(ctx context.Context, _ core.Event) error {
		for _, request := range s.Held() {
			if err := s.decideWith(ctx, approve, request); err != nil && !errors.Is(err, registry.ErrNotHeld) {
				return err
			}
		}
		return nil
	})})
	return err
}

// decideWith rejects the action if the callback panics, and leaves it held if the session closes.
func (s *Session) decideWith(ctx context.Context, approve func(context.Context, Approval) bool, request Approval) (err error) {
	from := s.stream.Len()
	if !slices.Contains(s.Held(), request) {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { // The question is moot once the action is answered or decided elsewhere.
		defer cancel()
		for e, err := range s.Events(ctx, from) {
			if err != nil || e.Answers(request.Action) || e.About == core.RefTo(request.Action) && !slices.Contains(s.Held(), request) {
				return
			}
		}
	}()
	approved := false
	defer func() {
		if ctx.Err() == nil {
			err = s.Decide(request.Action, approved, "")
		}
	}()
	approved = approve(ctx, request)
	return nil
}
