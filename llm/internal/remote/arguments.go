package remote

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"strings"
)

// maxRestated is how often an increment can happen to repeat all that came before it,
// as the second one does in {"a":{"a":1}}.
const maxRestated = 8

// Arguments gathers a call's arguments from the pieces of a stream. Pieces should be
// increments. Some servers send all of the text so far instead, or repeat the whole at
// the end, or send {} before or after it.
type Arguments struct {
	joined   []byte // if all pieces are increments
	latest   []byte // if some restate the text
	restated int
	pieces   int
}

// Add takes the next piece, and returns how many bytes of it are new.
func (a *Arguments) Add(piece string) int {
	if piece == "" {
		return 0
	}
	before := len(a.latest)
	switch {
	case a.RestatedBy(piece), a.Equals(piece):
		a.latest = append(a.latest[:0], piece...)
		a.restated++
	case piece == "{}" && a.Whole():
		a.restated++
	default:
		a.latest = append(a.latest, piece...)
	}
	if a.restated <= maxRestated {
		a.joined = append(a.joined, piece...)
	}
	a.pieces++
	return max(len(a.latest)-before, 0)
}

// RestatedBy reports whether a piece can stand for all of the text so far.
func (a *Arguments) RestatedBy(piece string) bool {
	n := len(a.latest)
	if string(a.latest) == "{}" {
		return strings.HasPrefix(piece, "{")
	}
	return n > 0 && len(piece) >= n && piece[:n] == string(a.latest)
}

// Equals reports whether the text so far and a piece are the same JSON object. A server
// that repeats the whole has often encoded it anew, with other spaces, escapes or order.
func (a *Arguments) Equals(piece string) bool {
	if !strings.HasPrefix(piece, "{") || !strings.HasSuffix(strings.TrimSpace(piece), "}") || !a.Whole() {
		return false
	}
	return canonical(piece) == canonical(a.String())
}

// canonical returns one spelling for all JSON texts of a value, and other text as it is.
func canonical(text string) string {
	value := jsontext.Value(text)
	if value.Canonicalize(jsontext.CanonicalizeRawInts(false)) != nil {
		return text
	}
	return string(value)
}

// Streamed reports whether the text came in more than one piece.
func (a *Arguments) Streamed() bool { return a.pieces > 1 }

// Whole reports whether the text so far is a JSON object.
func (a *Arguments) Whole() bool {
	if !bytes.HasSuffix(bytes.TrimSpace(a.latest), []byte("}")) {
		return false
	}
	return a.restated <= maxRestated && json.Valid(a.joined) || json.Valid(a.latest)
}

// String returns the reading that is valid JSON, preferring increments.
func (a *Arguments) String() string {
	if a.restated > 0 && a.restated <= maxRestated && json.Valid(a.joined) {
		return string(a.joined)
	}
	return string(a.latest)
}

// StringOrJSON returns the text of a JSON string, and any other value as it is written.
// Some servers send the arguments of a call as an object.
func StringOrJSON(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}
