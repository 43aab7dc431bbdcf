package sdk

import (
	"encoding"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/ohfw/ohfw/core"
)

// whyNot says in JSON's terms why args do not decode as an A. err is the decoder's error.
func whyNot[A any](args core.Object, err error) string {
	// Few errors name their field, so each argument is tried alone.
	for name, value := range args.All() {
		alone := plainIntegers(onlyField(name, value)).Decode(new(A))
		if alone == nil {
			continue
		}
		_, badText := errors.AsType[base64.CorruptInputError](alone)
		if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](alone); ok && !badText {
			return fmt.Sprintf("%s must be %s, not %s.", place[A](name, value), wanted(mistyped.Type), found(mistyped.Value))
		}
		return fmt.Sprintf("%.80q %s.", name, unreadable(alone))
	}
	return "the object " + unreadable(err) + "."
}

// unreadable words the error of a type that decodes itself.
func unreadable(err error) string {
	if bad, ok := errors.AsType[*time.ParseError](err); ok {
		return fmt.Sprintf(`needs a time such as "2030-01-31T09:00:00Z", not %.80q`, bad.Value)
	}
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return "needs base64 text, and holds other text"
	}
	return "cannot be read: " + strings.TrimPrefix(err.Error(), "json: ")
}

// place names an argument, or a value in it if the argument itself has the right type.
// The decoder's own path would name embedded structs, which JSON does not have.
func place[A any](name, value string) string {
	if value[0] == '[' || value[0] == '{' {
		emptied := value[:1] + value[len(value)-1:]
		if onlyField(name, emptied).Decode(new(A)) == nil {
			return fmt.Sprintf("a value in %.80q", name)
		}
	}
	return fmt.Sprintf("%.80q", name)
}

// wanted describes the JSON that decodes as t.
func wanted(t reflect.Type) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	zero := reflect.Zero(t)
	switch {
	case t.Kind() == reflect.String || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return "a string"
	case t.Kind() == reflect.Bool:
		return "a boolean"
	case zero.CanInt():
		most := int64(math.MaxInt64) >> (64 - t.Bits())
		return fmt.Sprintf("an integer from %d to %d", -most-1, most)
	case zero.CanUint():
		return fmt.Sprintf("an integer from 0 to %d", uint64(math.MaxUint64)>>(64-t.Bits()))
	case zero.CanFloat():
		return fmt.Sprintf("a number that fits %d bits", t.Bits())
	case t == reflect.TypeFor[[]byte]():
		return "a string in base64"
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		return "an array"
	}
	return "an object"
}

// found rewords what the decoder says that it found: "bool", "array", "number 1.5" and so on.
func found(value string) string {
	switch {
	case value == "bool":
		return "a boolean"
	case value == "array" || value == "object":
		return "an " + value
	case strings.HasPrefix(value, "number "):
		return fmt.Sprintf("the %.80s", value)
	}
	return "a " + value
}
