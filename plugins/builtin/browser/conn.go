package browser

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/chromedp/cdproto"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/cdp/jsonv2"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"
)

var (
	errBrowserGone = errors.New("the browser has ended; the next action starts a new one")
	errTabGone     = errors.New("the page closed or crashed")
)

// conn routes the messages of chromedp's pipe. chromedp's own router attaches to
// a pop-up only once it runs, and a dialog that opens before then is never answered.
type conn struct {
	outgoing chan *cdproto.Message
	done     chan struct{} // closed when the pipe is

	mu      sync.Mutex
	next    int64
	waiting map[int64]chan *cdproto.Message
}

func newConn() *conn {
	return &conn{outgoing: make(chan *cdproto.Message, 256), done: make(chan struct{}), waiting: map[int64]chan *cdproto.Message{}}
}

// serve runs until the pipe closes. It calls onEvent for each event, in order.
func (c *conn) serve(pipe chromedp.Transport, onEvent func(*cdproto.Message)) {
	defer close(c.done)
	defer pipe.Close()
	go func() {
		for {
			select {
			case message := <-c.outgoing:
				_ = pipe.Write(context.Background(), message) // a broken pipe also ends the reading
			case <-c.done:
				return
			}
		}
	}()
	for {
		message := &cdproto.Message{}
		if pipe.Read(context.Background(), message) != nil {
			return
		}
		c.mu.Lock()
		reply := c.waiting[message.ID]
		delete(c.waiting, message.ID)
		c.mu.Unlock()
		if reply != nil {
			reply <- message
		} else if message.Method != "" {
			onEvent(message)
		}
	}
}

// session addresses the browser, a tab, or a frame that has its own process.
type session struct {
	*conn
	id   target.SessionID
	gone chan struct{} // closed when it detaches or crashes
}

func (s session) message(method string, params any) (*cdproto.Message, error) {
	encoded, err := jsonv2.Marshal(params, chromedp.DefaultMarshalOptions)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next++
	return &cdproto.Message{ID: s.next, SessionID: s.id, Method: cdproto.MethodType(method), Params: encoded}, err
}

// post sends a command without waiting for its reply. Commands keep their order.
func post[P, R any](s session, command cdp.Command[P, R], params P) {
	if message, err := s.message(command.Method, params); err == nil {
		select {
		case s.outgoing <- message:
		case <-s.done:
		}
	}
}

// ask sends a command and returns its result.
func ask[P, R any](ctx context.Context, s session, command cdp.Command[P, R], params P) (result R, err error) {
	message, err := s.message(command.Method, params)
	if err = errors.Join(ctx.Err(), err); err != nil {
		return result, err
	}
	replies := make(chan *cdproto.Message, 1)
	s.mu.Lock()
	s.waiting[message.ID] = replies
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.waiting, message.ID)
	}()
	for outgoing := s.outgoing; ; outgoing = nil {
		select {
		case outgoing <- message:
		case reply := <-replies:
			if reply.Error != nil {
				return result, reply.Error
			}
			err = jsonv2.Unmarshal(reply.Result, &result, chromedp.DefaultUnmarshalOptions)
			return result, err
		case <-s.gone:
			return result, errTabGone
		case <-s.done:
			return result, errBrowserGone
		case <-ctx.Done():
			return result, ctx.Err()
		}
	}
}

// tell is ask for a command whose result is of no use.
func tell[P, R any](ctx context.Context, s session, command cdp.Command[P, R], params P) error {
	_, err := ask(ctx, s, command, params)
	return err
}

// on calls f if message is the given event.
func on[E any](message *cdproto.Message, event cdp.Event[E], f func(E)) {
	if string(message.Method) != event.Method {
		return
	}
	var payload E
	if jsonv2.Unmarshal(message.Params, &payload, chromedp.DefaultUnmarshalOptions) == nil {
		f(payload)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
