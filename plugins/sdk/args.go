package sdk

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"

	"github.com/ohfw/ohfw/core"
)

// longText is the length from which a string is worth keeping from encoding/json.
const longText = 1 << 10

// decodeArgs gives the result of args.Decode(to). encoding/json walks a string three times,
// a byte at a time, which is most of a large call in WASM. So a struct with long arguments
// is decoded field by field, and its long strings are cut straight from the text.
func decodeArgs[A any](args core.Object, to *A) error {
	_, custom := any(to).(json.Unmarshaler)
	if len(args) < longText || custom || reflect.TypeFor[A]().Kind() != reflect.Struct || args.Check() != nil {
		return args.Decode(to)
	}
	for name, value := range args.All() {
		quoted, _ := json.Marshal(name) // A string always encodes.
		only := func(value string) core.Object { return core.Object("{" + string(quoted) + ":" + value + "}") }
		field := -1
		if len(value) >= longText && value[0] == '"' {
			field = stringField[A](only(`"` + fieldMark + `"`))
		}
		if field < 0 {
			if only(value).Decode(to) != nil {
				return args.Decode(to) // which chooses among several faults
			}
			continue
		}
		text := value[1 : len(value)-1]
		if strings.IndexByte(text, '\\') >= 0 {
			// The last text is the value. Object.String would scan it once more.
			only(value).MapText(func(s string) string { text = s; return s })
		}
		reflect.ValueOf(to).Elem().Field(field).SetString(text)
	}
	return nil
}

// plainIntegers returns args with numbers such as 3.0 and 1e3 written as 3 and 1000.
// JSON Schema counts those as integers, and encoding/json does not.
func plainIntegers(args core.Object) core.Object {
	var plain func(any) any
	plain = func(value any) any {
		switch v := value.(type) {
		case json.Number:
			if x, err := v.Float64(); err == nil && x == math.Trunc(x) && math.Abs(x) < 1<<53 {
				return int64(x)
			}
		case []any:
			for i := range v {
				v[i] = plain(v[i])
			}
		case map[string]any:
			for name := range v {
				v[name] = plain(v[name])
			}
		}
		return value
	}
	var value any
	decoder := json.NewDecoder(strings.NewReader(string(args)))
	if decoder.UseNumber(); decoder.Decode(&value) != nil {
		return args
	}
	return core.ObjectOf(plain(value))
}

const fieldMark = "here"

// stringField returns the plain string field of A in which encoding/json puts the mark, or -1.
func stringField[A any](marked core.Object) int {
	var trial A
	if marked.Decode(&trial) == nil {
		fields := reflect.ValueOf(&trial).Elem()
		for i := range fields.NumField() {
			if f := fields.Field(i); f.Type() == reflect.TypeFor[string]() && f.String() == fieldMark {
				return i
			}
		}
	}
	return -1
}
