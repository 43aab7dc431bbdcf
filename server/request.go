package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
)

// request is one request with its response.
type request struct {
	*http.Request
	w       http.ResponseWriter
	session string
	query   url.Values
	body    string
	fault   error // the first in a parameter
}

var errTooLarge = failf(http.StatusRequestEntityTooLarge, "too_large", "the body is over the limit of 16 MiB; pass large data in a file")

// read takes in the body, and a query that may have only the known parameters.
func (r *request) read(known []string) (err error) {
	if r.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return invalidf("the query is malformed: %v; percent-encode its values", err)
	}
	for name, values := range r.query {
		if !slices.Contains(known, name) {
			return invalidf("there is no parameter %.40q here; this address takes %s", name, cmp.Or(strings.Join(known, ", "), "none"))
		}
		if len(values) > 1 && name != "kind" {
			return invalidf("the parameter %s is given twice; give it once", name)
		}
	}
	if r.ContentLength == 0 {
		return nil
	}
	if r.ContentLength > core.MaxEventSize {
		return errTooLarge
	}
	var body strings.Builder
	body.Grow(int(max(r.ContentLength, 0)))
	_, err = io.CopyBuffer(&body, http.MaxBytesReader(r.w, r.Body, core.MaxEventSize), make([]byte, min(body.Cap()+512, 64<<10)))
	r.body = body.String()
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return errTooLarge
	} else if err != nil {
		return invalidf("the body did not arrive whole within %v; send it again", ioTimeout)
	}
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Time{})
	return nil
}

// decode reads the body into a struct. Any field that the struct lacks is
// refused, so a client cannot set what only the host may.
func (r *request) decode(into any) error {
	body := core.Object(strings.TrimSpace(strings.TrimPrefix(r.body, "\uFEFF")))
	if err := body.Check(); err != nil {
		return invalidf("the body must be one JSON object: %v", err)
	}
	fields := reflect.ValueOf(into).Elem()
	var known, seen []string
	for field := range fields.Type().Fields() {
		known = append(known, field.Tag.Get("json"))
	}
	for name, value := range body.All() {
		i := slices.Index(known, name)
		if i < 0 {
			return invalidf("the field %.40q cannot be set here; this address takes %s", name, cmp.Or(strings.Join(known, ", "), "no fields"))
		}
		if slices.Contains(seen, name) {
			return invalidf("the field %q is given twice; give it once", name)
		}
		seen = append(seen, name)
		field := fields.Field(i).Addr().Interface()
		if object, ok := field.(*core.Object); ok && value[0] == '{' { // It may be large, and is checked already.
			*object = core.Object(value)
			continue
		}
		err := json.Unmarshal([]byte(value), field)
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return invalidf("the field %q cannot be a JSON %.40s; openapi.json gives its type", name, wrong.Value)
		} else if err != nil {
			return invalidf("the field %q is not valid: %v", name, err)
		}
	}
	return nil
}

const anyID = math.MaxInt64 - 1

// number returns a whole number from the query, or notes a fault.
func (r *request) number(name string, fallback, least, most int64) int64 {
	if !r.query.Has(name) {
		return fallback
	}
	return r.parse(name, r.query.Get(name), least, most)
}

func (r *request) parse(name, text string, least, most int64) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case r.fault != nil || err == nil && least <= n && n <= most:
	case most == anyID:
		r.fault = invalidf("%s is %.40q; it must be a whole number from %d", name, text, least)
	default:
		r.fault = invalidf("%s is %.40q; it must be a whole number from %d to %d", name, text, least, most)
	}
	return n
}

// eventID returns the event that the path names, or notes a fault.
func (r *request) eventID() int64 { return r.parse("the event's id", r.PathValue("event"), 0, anyID) }

// choice returns one of the given words or "" from the query, or notes a fault.
func (r *request) choice(name string, words ...string) string {
	word := r.query.Get(name)
	if word != "" && !slices.Contains(words, word) && r.fault == nil {
		r.fault = invalidf("%s is %.40q; it must be one of %s", name, word, strings.Join(words, ", "))
	}
	return word
}

// allow gives the response this long to begin. HTTP/2 ends a stream at its
// deadline even if nothing is being written.
func (r *request) allow(delay time.Duration) {
	_ = http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(delay + ioTimeout))
}

// Write sends part of the response. A client that takes none of it for ioTimeout is dropped.
func (r *request) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, 64<<10) {
		r.allow(0)
		n, err := r.w.Write(part)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// reply sends a JSON response.
func (r *request) reply(status int, value any) error {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	r.send(status, body.Bytes())
	return nil
}

// send is reply for a value that is JSON already.
func (r *request) send(status int, body []byte) {
	r.w.Header().Set("Content-Type", "application/json")
	r.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	r.w.WriteHeader(status)
	_, _ = r.Write(body) // Only the client can fail here.
}

// appendEvent adds text and an event to b. Package json would scan the event's JSON once more.
func appendEvent(b []byte, text string, e core.Event) []byte {
	return e.AppendJSON(append(slices.Grow(b, e.Size()+e.Size()/4+256), text...))
}
