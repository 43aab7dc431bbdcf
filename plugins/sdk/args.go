package sdk

import (
	"cmp"
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/core"
)

// longText is the length from which arguments are worth decoding a field at a time.
const longText = 1 << 10

// argsDecoder returns a function that gives the result of args.Decode(to). encoding/json
// walks a string three times, a byte at a time, which is most of a call in WASM. So a
// struct's strings are cut straight from the text.
func argsDecoder[A any]() func(args core.Object, to *A) error {
	fields := sync.OnceValue(stringFields[A])
	return func(args core.Object, to *A) error {
		if len(fields()) > 0 && decodeFields(args, to, fields()) && args.Check() == nil {
			return nil
		}
		*to = *new(A)
		return args.Decode(to)
	}
}

// decodeFields reports false at a fault, and where encoding/json would be quicker.
func decodeFields(args core.Object, to any, fields map[string]int) bool {
	for name, value := range args.All() {
		field, ok := fields[name]
		if !ok || value[0] != '"' {
			if len(args) < longText || onlyField(name, value).Decode(to) != nil {
				return false
			}
			continue
		}
		text := value[1 : len(value)-1]
		if strings.IndexByte(text, '\\') >= 0 {
			// The last text is the value. Object.String would scan it once more.
			onlyField("", value).MapText(func(s string) string { text = s; return s })
		}
		reflect.ValueOf(to).Elem().Field(field).SetString(text)
	}
	return true
}

func onlyField(name, value string) core.Object {
	quoted, _ := json.Marshal(name) // A string always encodes.
	return core.Object("{" + string(quoted) + ":" + value + "}")
}

// stringFields returns, by JSON name, the fields of A in which encoding/json puts a string as it is.
func stringFields[A any]() map[string]int {
	t := reflect.TypeFor[A]()
	if _, custom := any(new(A)).(json.Unmarshaler); custom || t.Kind() != reflect.Struct {
		return nil
	}
	fields := map[string]int{}
	for i := range t.NumField() {
		f := t.Field(i)
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		name = cmp.Or(name, f.Name)
		var trial A
		if f.Type == reflect.TypeFor[string]() && onlyField(name, `"here"`).Decode(&trial) == nil && reflect.ValueOf(trial).Field(i).String() == "here" {
			fields[name] = i
		}
	}
	return fields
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
