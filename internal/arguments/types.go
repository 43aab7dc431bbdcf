package arguments

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/internal/rawjson"
)

// types is a set of JSON's types.
type types uint8

const (
	stringType types = 1 << iota
	integerType
	fractionType // a number that is not whole
	booleanType
	arrayType
	objectType
	nullType

	numberType = integerType | fractionType
	anyType    = nullType<<1 - 1
)

// typeNames has each wider type before those that it includes.
var typeNames = []struct {
	types          types
	keyword, words string
}{
	{stringType, "string", "a string"},
	{numberType, "number", "a number"},
	{integerType, "integer", "an integer"},
	{booleanType, "boolean", "a boolean"},
	{arrayType, "array", "an array"},
	{objectType, "object", "an object"},
	{nullType, "null", "null"},
}

// typesOf returns the types that a subschema allows. A name that is not JSON's allows all.
func typesOf(keywords map[string]any) types {
	names, _ := keywords["type"].([]any)
	if len(names) == 0 {
		names = []any{keywords["type"]}
	}
	var allowed types
	for _, name := range names {
		named := anyType
		for _, t := range typeNames {
			if name == t.keyword {
				named = t.types
			}
		}
		allowed |= named
	}
	if keywords["nullable"] == true { // as OpenAPI has it
		allowed |= nullType
	}
	return allowed
}

// typeOf returns the type of a value's JSON text.
func typeOf(value string) types {
	switch value[0] {
	case '"':
		return stringType
	case '[':
		return arrayType
	case '{':
		return objectType
	case 't', 'f':
		return booleanType
	case 'n':
		return nullType
	}
	if _, whole := plainInteger(value); whole {
		return integerType
	}
	return fractionType
}

// maxZeros bounds how many zeros an exponent may be written out as.
const maxZeros = 20

// plainInteger reports whether a JSON number is whole. If so, it writes one such as
// 30.0 or 3e1 as 30. It works on the digits, so that large numbers stay exact.
func plainInteger(number string) (plain string, whole bool) {
	if !strings.ContainsAny(number, ".eE") {
		return number, true
	}
	unsigned := strings.TrimPrefix(number, "-")
	mantissa, exponent, _ := strings.Cut(strings.ToLower(unsigned), "e")
	before, after, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(before+after, "0")
	if digits == "" {
		return "0", true
	}
	significant := strings.TrimRight(digits, "0")
	shift, _ := strconv.ParseInt(cmp.Or(exponent, "0"), 10, 32) // Out of range, it is the nearest that fits.
	zeros := shift - int64(len(after)) + int64(len(digits)-len(significant))
	if zeros < 0 || zeros > maxZeros {
		return number, zeros > 0
	}
	sign := strings.TrimSuffix(number, unsigned)
	return sign + significant + strings.Repeat("0", int(zeros)), true
}

// convert returns a value as one of the allowed types, which do not include its own.
// It reports false unless the value has one plain meaning among them.
func convert(value string, allowed types) (string, bool) {
	switch typeOf(value) {
	case integerType, fractionType, booleanType:
		return `"` + value + `"`, allowed&stringType != 0
	case stringType:
		inner, ok := decode(value)
		if !ok {
			return "", false
		}
		if typeOf(inner) == integerType {
			inner, _ = plainInteger(inner)
		}
		return inner, allowed&typeOf(inner) != 0
	}
	return "", false
}

// meansNothing reports whether a value that does not fit stands for no value at all.
// Where some string would fit, "null" may be meant as a word.
func meansNothing(value string, allowed types) bool {
	if typeOf(value) != stringType {
		return value == "null"
	}
	inner, _ := decode(value)
	return inner == "null" && allowed&stringType == 0 || strings.TrimSpace(rawjson.String(value)) == ""
}
