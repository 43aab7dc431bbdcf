package core

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// ParseEvent reads one event in OpenHands' V0 shape. Fields that it does not
// know go to More. A timestamp without a zone is taken as UTC. The event shares
// memory with text.
func ParseEvent(text string) (Event, error) {
	e := Event{ID: NoID}
	if !utf8.ValidString(text) {
		return e, errNotUTF8
	}
	p := scanner{s: text}
	var more []byte
	for next := p.open('{', '}'); next; next = p.next('}') {
		if name := p.key(); !p.field(&e, name) {
			if more == nil {
				more = append(make([]byte, 0, min(len(text), 256)), '{')
			}
			more = appendField(more, name, p.value(MaxNesting))
		}
	}
	if more != nil {
		e.More = Object(append(more, '}'))
	}
	if p.end(); p.err == nil && e.Kind() == "" {
		return e, errNoKind
	}
	return e, p.err
}

var errNoKind = errors.New(`an event needs an "action" or an "observation" field that names its kind`)

// field reads the value of one of Event's own fields, or reports that name is none of them.
func (p *scanner) field(e *Event, name string) bool {
	switch name {
	case "id":
		if ref := p.ref(name); ref.Valid {
			e.ID = ref.ID
		}
	case "timestamp":
		e.Time = p.time(name)
	case "source":
		e.Source = Source(p.textField(name))
	case "cause":
		e.Cause = p.ref(name)
	case "about":
		e.About = p.ref(name)
	case "action":
		e.Action = p.textField(name)
	case "args":
		e.Args = p.object(name)
	case "timeout":
		e.Timeout = p.seconds(name)
	case "observation":
		e.Observation = p.textField(name)
	case "content":
		e.Content = p.textField(name)
	case "extras":
		e.Extras = p.object(name)
	case "handler":
		e.Handler = p.textField(name)
	case "agent":
		e.Agent = p.textField(name)
	case "plugin":
		e.Plugin = p.textField(name)
	case "masked":
		e.Masked = p.value(MaxNesting) == "true"
	default:
		return false
	}
	return true
}

// wrong records that a field's value, unless it is null, is not what it must be.
func (p *scanner) wrong(name, value, want string) {
	if value != "null" && p.err == nil {
		p.err, p.i = fmt.Errorf("%q must be %s, not %.40s", name, want, value), len(p.s)
	}
}

func (p *scanner) textField(name string) string {
	if p.peek() == '"' {
		return p.text()
	}
	p.wrong(name, p.value(MaxNesting), "a string")
	return ""
}

func (p *scanner) object(name string) Object {
	value := p.value(MaxNesting)
	if !strings.HasPrefix(value, "{") {
		p.wrong(name, value, "an object")
		return ""
	}
	if value == "{}" {
		return ""
	}
	return Object(value)
}

func (p *scanner) ref(name string) Ref {
	value := p.value(MaxNesting)
	id, err := strconv.Atoi(value)
	if err != nil {
		p.wrong(name, value, "a whole number")
	}
	if err != nil || id < 0 { // OpenHands writes -1 for none.
		return Ref{}
	}
	return RefTo(int64(id))
}

func (p *scanner) seconds(name string) time.Duration {
	value := p.value(MaxNesting)
	s, err := strconv.ParseFloat(value, 64)
	if err != nil || s < 0 || s > 1e9 {
		p.wrong(name, value, "a number of seconds from 0 to 1e9")
		return 0
	}
	return time.Duration(math.Round(s*1e3)) * time.Millisecond
}

func (p *scanner) time(name string) time.Time {
	text := p.textField(name)
	if text == "" {
		return time.Time{}
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t, err = time.Parse(time.RFC3339, text+"Z")
	}
	if t = t.UTC(); err != nil || t.Year() < 1 || t.Year() > 9999 {
		p.wrong(name, strconv.Quote(text), "a time such as 2027-01-02T10:00:00Z")
	}
	return t.Truncate(time.Microsecond)
}

// Normalize returns e as a log would give it back: on one line, with invalid
// UTF-8 in its content replaced. It fails if e could not be read back.
func (e Event) Normalize() (Event, error) {
	if e.Kind() == "" {
		return e, errNoKind
	}
	for _, name := range [...]string{string(e.Source), e.Action, e.Observation, e.Handler, e.Agent, e.Plugin} {
		if !utf8.ValidString(name) {
			return e, fmt.Errorf("%q: %w", name, errNotUTF8)
		}
	}
	if e.Timeout < 0 || e.Timeout > 1e9*time.Second {
		return e, fmt.Errorf("the timeout %v is out of range", e.Timeout)
	}
	e.Timeout = (e.Timeout + time.Millisecond - 1).Truncate(time.Millisecond)
	e.Cause.Valid, e.About.Valid = e.Cause.Valid && e.Cause.ID >= 0, e.About.Valid && e.About.ID >= 0
	e.Content = validText(e.Content)
	var errs [3]error
	e.Args, errs[0] = e.Args.normalize("args")
	e.Extras, errs[1] = e.Extras.normalize("extras")
	e.More, errs[2] = e.More.normalize("further fields")
	if e.More != "" {
		for name := range e.More.All() {
			if new(scanner).field(new(Event), name) {
				return e, fmt.Errorf("%q is one of Event's own fields; set it there, not in More", name)
			}
		}
	}
	return e, errors.Join(errs[:]...)
}

func (o Object) normalize(name string) (Object, error) {
	if o == "" || o == "{}" {
		return "", nil
	}
	if err := o.Check(); err != nil {
		return o, fmt.Errorf("%s: %w", name, err)
	}
	// In valid JSON, a line break can only be white space.
	return Object(strings.ReplaceAll(strings.ReplaceAll(strings.TrimSpace(string(o)), "\n", ""), "\r", "")), nil
}

// AppendJSON appends e's line in a log, without the newline. e must come from
// [Event.Normalize] or from a log.
func (e Event) AppendJSON(b []byte) []byte {
	b = append(b, '{')
	if e.ID != NoID {
		b = strconv.AppendInt(appendName(b, `"id":`), e.ID, 10)
	}
	if !e.Time.IsZero() {
		b = appendTime(appendName(b, `"timestamp":`), e.Time)
	}
	b = appendText(b, `"source":`, string(e.Source))
	if e.Cause.Valid {
		b = strconv.AppendInt(appendName(b, `"cause":`), e.Cause.ID, 10)
	}
	if e.About.Valid {
		b = strconv.AppendInt(appendName(b, `"about":`), e.About.ID, 10)
	}
	b = appendText(b, `"action":`, e.Action)
	if e.Action != "" || e.Args != "" {
		b = append(appendName(b, `"args":`), e.Args.text()...)
	}
	if e.Timeout != 0 {
		b = strconv.AppendFloat(appendName(b, `"timeout":`), e.Timeout.Seconds(), 'f', -1, 64)
	}
	b = appendText(b, `"observation":`, e.Observation)
	if e.Action == "" || e.Content != "" || e.Extras != "" {
		b = appendString(appendName(b, `"content":`), e.Content)
		b = append(appendName(b, `"extras":`), e.Extras.text()...)
	}
	b = appendText(b, `"handler":`, e.Handler)
	b = appendText(b, `"agent":`, e.Agent)
	b = appendText(b, `"plugin":`, e.Plugin)
	if e.Masked {
		b = appendName(b, `"masked":true`)
	}
	if len(e.More) > 2 {
		if fields := strings.TrimSpace(string(e.More[1 : len(e.More)-1])); fields != "" {
			b = appendName(b, fields)
		}
	}
	return append(b, '}')
}

func appendName(b []byte, name string) []byte {
	if b[len(b)-1] != '{' {
		b = append(b, ',')
	}
	return append(b, name...)
}

func appendText(b []byte, name, text string) []byte {
	if text == "" {
		return b
	}
	return appendString(appendName(b, name), text)
}

// appendTime writes six fractional digits. Only RFC3339 has a fast path in package time.
func appendTime(b []byte, t time.Time) []byte {
	b = t.UTC().AppendFormat(append(b, '"'), time.RFC3339)
	dot := len(b) - 1
	b = strconv.AppendInt(b[:dot], int64(1e6+t.Nanosecond()/1e3), 10)
	b[dot] = '.'
	return append(b, 'Z', '"')
}

// MarshalJSON returns e's line in a log.
func (e Event) MarshalJSON() ([]byte, error) {
	e, err := e.Normalize()
	if err != nil {
		return nil, err
	}
	return e.AppendJSON(make([]byte, 0, e.Size()+64)), nil
}

// UnmarshalJSON reads an event as [ParseEvent] does.
func (e *Event) UnmarshalJSON(data []byte) (err error) {
	*e, err = ParseEvent(string(data))
	return err
}
