package server

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// A client may stop reading at any byte. So a response never writes while it holds
// an event or is inside a read of the store. It packs a parcel, and then writes that.
const (
	parcelSize = 128 << 10 // a parcel is full at this many bytes
	largeEvent = 32 << 10  // a parcel only refers to an event over this size
)

// parcel is the next part of a response.
type parcel struct {
	text []byte
	gaps []gap
}

// gap is the place of a large event in a parcel's text.
type gap struct {
	at    int
	event eventKey
}

func (p *parcel) full() bool { return len(p.text) >= parcelSize }

func (p *parcel) addText(text string) { p.text = append(p.text, text...) }

func (p *parcel) addParcel(other *parcel) {
	for _, g := range other.gaps {
		p.gaps = append(p.gaps, gap{len(p.text) + g.at, g.event})
	}
	p.text = append(p.text, other.text...)
}

// addEvent adds the JSON of a stored event, with its texts clipped to length. It
// gives a large event to a shelf, if there is one, which saves reading it again.
func (p *parcel) addEvent(session string, e core.Event, length int, to *shelf) {
	e = clip(e, length)
	if e.Size() <= largeEvent {
		p.text = appendLine(p.text, e)
		return
	}
	p.addGap(session, e, length, to)
}

// addGap is [parcel.addEvent] for an event that is clipped already, and that p must not hold.
func (p *parcel) addGap(session string, e core.Event, length int, to *shelf) {
	key := eventKey{session, e.ID, e.Time.UnixMicro(), length}
	p.gaps = append(p.gaps, gap{len(p.text), key})
	if to != nil {
		to.keep(key, e)
	}
}

// appendLine adds an event's JSON without carriage returns. In JSON they are
// white space, but in a stream they would end the line.
func appendLine(text []byte, e core.Event) []byte {
	start := len(text)
	text = e.AppendJSON(text)
	for rest := text[start:]; ; {
		i := bytes.IndexByte(rest, '\r')
		if i < 0 {
			return text
		}
		rest[i], rest = ' ', rest[i:]
	}
}

// deliver writes a parcel, and empties it. After an error, the response may end within an event.
func (s *Server) deliver(ctx context.Context, w io.Writer, p *parcel) error {
	written := 0
	for _, g := range p.gaps {
		if _, err := w.Write(p.text[written:g.at]); err != nil {
			return err
		}
		if err := s.deliverLarge(ctx, w, g.event); err != nil {
			return err
		}
		written = g.at
	}
	_, err := w.Write(p.text[written:])
	p.text, p.gaps = p.text[:0], nil
	return err
}

// deliverLarge writes an event from the shelf. It writes copies of pieces, so that the shelf can let go of the whole.
func (s *Server) deliverLarge(ctx context.Context, w io.Writer, key eventKey) error {
	var piece []byte
	for written, more := 0, true; more; written += len(piece) {
		whole, err := s.largeJSON(ctx, key)
		if err != nil {
			return err
		}
		rest := whole[min(written, len(whole)):]
		piece, more = append(piece[:0], rest[:min(len(rest), parcelSize)]...), len(rest) > parcelSize
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// largeJSON returns a large event from the shelf, or else reads it onto the shelf.
func (s *Server) largeJSON(ctx context.Context, key eventKey) (whole []byte, err error) {
	if whole = s.shelf.get(key); whole != nil {
		return whole, nil
	}
	// The request's deadline is for its query, and a slow client may have outlasted that.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()
	err = s.inTurn(ctx, func() error {
		if whole = s.shelf.get(key); whole != nil {
			return nil
		}
		e, err := stream.EventAt(ctx, s.store, key.session, key.id)
		if err != nil {
			return err
		}
		if e.Time.UnixMicro() != key.time {
			return fmt.Errorf("session %q was replaced while it was sent", key.session)
		}
		whole = s.shelf.keep(key, clip(e, key.clip))
		return nil
	})
	return whole, err
}
