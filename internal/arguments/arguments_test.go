package arguments

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
)

const defs = `"$defs":{"n":{"type":"integer"},"a/b":{"type":"boolean"},` +
	`"tree":{"type":"object","properties":{"n":{"$ref":"#/$defs/n"},"kids":{"type":"array","items":{"$ref":"#/$defs/tree"}}}}}`

// schemaOf returns the schema of one required argument, x.
func schemaOf(x string) core.Object {
	return core.Object(`{"type":"object","required":["x"],"properties":{"x":` + x + `},` + defs + `}`)
}

const (
	integer  = `{"type":"integer"}`
	number   = `{"type":"number"}`
	text     = `{"type":"string"}`
	boolean  = `{"type":"boolean"}`
	integers = `{"type":"array","items":{"type":"integer"}}`
	point    = `{"type":"object","required":["z"],"additionalProperties":false,"properties":{"z":{"type":"integer"},"a":{"type":"boolean"},"s":{"type":"string"}}}`
	pets     = `{"oneOf":[{"type":"object","required":["is","lives"],"properties":{"is":{"const":"cat"},"lives":{"type":"integer"}}},` +
		`{"type":"object","required":["is"],"properties":{"is":{"const":"dog"},"lives":{"type":"string"},"good":{"type":"boolean"}}}]}`
)

var repairs = []struct{ schema, given, want string }{
	{integer, `"30"`, `30`},
	{integer, `" -30\n"`, `-30`},
	{integer, `30.0`, `30`},
	{integer, `"3.0e1"`, `30`},
	{integer, `-0.0`, `0`},
	{integer, `"\"30\""`, `30`},
	{integer, `"123456789012345678901234567890"`, `123456789012345678901234567890`},
	{integer, `9007199254740993.00`, `9007199254740993`},
	{integer, `1e300`, `1e300`},
	{number, `"0.1000000000000000000001"`, `0.1000000000000000000001`},
	{number, `30.0`, `30.0`},
	{boolean, `"true"`, `true`},
	{boolean, `"False"`, `false`},
	{text, `1.10`, `"1.10"`},
	{text, `12345678901234567890`, `"12345678901234567890"`},
	{text, `true`, `"true"`},
	{text, `"[1, 2]"`, `"[1, 2]"`},
	{text, `"null"`, `"null"`},
	{`{}`, `"30"`, `"30"`},
	{`{"type":"int"}`, `"30"`, `"30"`},
	{integers, `"[2, 2]"`, `[2, 2]`},
	{integers, `[ "1" , 2, 3.0 ]`, `[ 1 , 2, 3 ]`},
	{integers, `"[\"1\"]"`, `[1]`},
	{`{"type":"array"}`, `"[\"two\nlines\"]"`, `["two\nlines"]`},
	{`{"type":"array","prefixItems":[` + text + `],"items":` + boolean + `}`, `[1,"true"]`, `["1",true]`},
	{`{"type":"array","items":[` + text + `],"additionalItems":` + boolean + `}`, `[1,"true"]`, `["1",true]`},
	{point, `"{\"z\":\"1\",\"a\":\"True\"}"`, `{"z":1,"a":true}`},
	{point, `{"a":null,"z":1,"s":null}`, `{"z":1}`},
	{point, `{"z":1,"a":"","s":""}`, `{"z":1,"s":""}`},
	{point, `{"z":1,"a":"None","s":"None"}`, `{"z":1,"s":"None"}`},
	{`{"properties":{"a":` + boolean + `}}`, `{"a":null}`, `{}`},
	{`{"additionalProperties":` + integer + `}`, `{"b":"2","a":1}`, `{"b":2,"a":1}`},
	{`{"additionalProperties":false,"patternProperties":{"^a":{}}}`, `{"ab":1}`, `{"ab":1}`},
	{`{"required":["a"],"properties":{"a":{"default":1}}}`, `{}`, `{}`},
	{`{"type":["integer","string"]}`, `"30"`, `"30"`},
	{`{"type":["integer","null"]}`, `"30"`, `30`},
	{`{"type":["integer","null"]}`, `"null"`, `null`},
	{`{"type":"integer","nullable":true}`, `null`, `null`},
	{`{"anyOf":[` + integer + `,` + text + `]}`, `"30"`, `"30"`},
	{`{"anyOf":[` + integer + `,` + text + `]}`, `30.0`, `30.0`},
	{`{"anyOf":[` + integer + `,` + number + `]}`, `"30"`, `30`},
	{`{"anyOf":[` + integers + `,{"type":"null"}]}`, `"[1]"`, `[1]`},
	{`{"anyOf":[{"const":"auto"},` + integer + `]}`, `"5"`, `5`},
	{pets, `{"is":"cat","lives":"9"}`, `{"is":"cat","lives":9}`},
	{pets, `{"is":"dog","lives":1}`, `{"is":"dog","lives":"1"}`},
	{`{"allOf":[{"$ref":"#/$defs/n"}]}`, `"1"`, `1`},
	{`{"$ref":"#/$defs/a~1b"}`, `"true"`, `true`},
	{`{"$ref":"#/$defs/tree"}`, `{"kids":"[{\"kids\":[{\"n\":\"1\"}]}]"}`, `{"kids":[{"kids":[{"n":1}]}]}`},
	{`{"$ref":"other.json#/$defs/n"}`, `"1"`, `"1"`},
	{`{"enum":[1,2]}`, `"2"`, `2`},
	{`{"enum":["1","2"]}`, `2`, `"2"`},
	{`{"enum":["todo","in_progress"]}`, `"In Progress"`, `"in_progress"`},
	{`{"enum":["é"]}`, `"\u00e9"`, `"\u00e9"`},
	{`{"type":"string","pattern":"^(?!a)"}`, `"a"`, `"a"`},
}

func TestRepair(t *testing.T) {
	for _, c := range repairs {
		got, err := Compile(schemaOf(c.schema)).Repair(core.Object(`{"x":` + c.given + `}`))
		if want := core.Object(`{"x":` + c.want + `}`); err != nil || got != want {
			t.Errorf("%s by %s: got %s, %v; want %s", c.given, c.schema, got, err, want)
		}
	}
}

var refusals = []struct{ schema, given, want string }{
	{integer, `"3.5"`, `"x" must be an integer, not the string "3.5". It takes x (required: an integer).`},
	{integer, `3.5`, `"x" must be an integer, not the number 3.5.`},
	{integer, `1e-999999999999`, `not the number 1e-999999999999.`},
	{integer, `"007"`, `not the string "007"`},
	{integer, `"1,\"y\":2"`, `must be an integer`},
	{integer, `true`, `must be an integer, not true.`},
	{integer, `""`, `not the string ""`},
	{number, `"NaN"`, `must be a number`},
	{number, `"30s"`, `must be a number`},
	{boolean, `1`, `must be a boolean, not the number 1.`},
	{boolean, `"yes"`, `must be a boolean`},
	{text, `null`, `"x" must be a string, not null.`},
	{text, `["ls","-l"]`, `must be a string, not the array ["ls","-l"].`},
	{text, `{"text":"` + strings.Repeat("a", 100) + `"}`, `must be a string, not an object of 111 bytes.`},
	{integers, `5`, `"x" must be an array of integers, not the number 5.`},
	{integers, `"[1, 2"`, `must be an array of integers, not the string "[1, 2".`},
	{integers, `[1,null]`, `"x[1]" must be an integer, not null.`},
	{`{"type":"array"}`, `"` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + `"`, `must be an array`},
	{`{"items":` + point + `}`, `[{"z":1},{"z":"up"}]`, `"x[1].z" must be an integer, not the string "up".`},
	{point, `{}`, `"x.z" is required.`},
	{point, `{"z":1,"more":2}`, `"x" has no field "more"; its fields are "a", "s" and "z".`},
	{point, `{"Z":1}`, `"x" has no field "Z"; did you mean "z"?`},
	{`{"prefixItems":[{}],"items":false}`, `[1,2]`, `"x[1]" must be left out.`},
	{`{"enum":["view","create"]}`, `"show"`, `"x" must be "view" or "create", not the string "show".`},
	{`{"enum":["mb","Mb"]}`, `"MB"`, `must be "mb" or "Mb"`},
	{`{"enum":["_date"]}`, `"-date"`, `must be "_date"`},
	{`{"anyOf":[` + integer + `,` + boolean + `,{"type":"null"}]}`, `"a"`, `must be an integer or a boolean, not the string "a".`},
	{`{"anyOf":[` + integers + `,{"type":"array","items":` + text + `}]}`, `[1,"2"]`, `"x[1]" must be an integer`},
	{pets, `{"is":"cow"}`, `"x.is" must be "cat" or "dog", not the string "cow".`},
	{pets, `{"is":"dog","good":7}`, `"x.good" must be a boolean, not the number 7.`},
	{`{"allOf":[` + integer + `,` + text + `]}`, `1`, `"x" must be`},
	{`{"minimum":1}`, `0`, `"x" must be at least 1; it is the number 0.`},
	{`{"exclusiveMaximum":1.5}`, `1.5`, `must be below 1.5`},
	{`{"maxLength":1}`, `"éé"`, `must have 1 or fewer characters; it is the string "éé".`},
	{`{"minItems":2}`, `[[1,2]]`, `must have 2 or more items`},
	{`{"minProperties":1}`, `{}`, `must have 1 or more fields`},
}

func TestRefusalsSayWhatWasGivenAndWhatIsNeeded(t *testing.T) {
	for _, c := range refusals {
		s, args := Compile(schemaOf(c.schema)), core.Object(`{"x":`+c.given+`}`)
		got, err := s.Repair(args)
		for _, err := range []error{err, s.Explain(args)} {
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%.80s by %s: got %s, %v; want %s", c.given, c.schema, got, err, c.want)
			}
		}
	}
}

func TestExplainWordsWhatOnlyTheValidatorJudges(t *testing.T) {
	for _, c := range []struct{ schema, given, want string }{
		{`{"pattern":"^a"}`, `"b"`, `"x" must match the pattern "^a"; it is the string "b".`},
		{`{"multipleOf":5}`, `7`, `"x" must be a multiple of 5; it is the number 7.`},
		{`{"uniqueItems":true}`, `[1,1]`, `"x" must hold each item once; it is the array [1,1].`},
		{`{"not":{"const":1}}`, `1`, `"x" must meet the rule {"not":{"const":1}}; it is the number 1.`},
		{`{"oneOf":[` + integer + `,` + number + `]}`, `1`, `"x" must fit exactly one of the schemas`},
		{`{"not":{"$ref":"#/$defs/n"}}`, `1`, `the schema does not allow these values together. It takes x`},
		{integer, `"1"`, `"x" must be an integer, not the string "1".`},
	} {
		err := Compile(schemaOf(c.schema)).Explain(core.Object(`{"x":` + c.given + `}`))
		if !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s by %s: got %v, want %s", c.given, c.schema, err, c.want)
		}
	}
}

func TestParse(t *testing.T) {
	const args = `{"b":"a \"b\"\n","a":1.0}`
	for given, want := range map[string]string{
		" " + args + "\n":                  args,
		rawjson.Quote(args):                args,
		rawjson.Quote(rawjson.Quote(args)): args,
		"":                                 `{}`,
		`null`:                             `{}`,
		`""`:                               `{}`,
		"{\n\"a\":\"x\\\\\n\ty\"\n}":       "{\n" + `"a":"x\\\n\ty"` + "\n}",
		rawjson.Quote("{\"a\":\"x\ny\"}"):  `{"a":"x\ny"}`,
		"{\"a\":\"x\\\ny\"}":               `invalid JSON at byte 9`,
		`{"a":`:                            `the JSON ends`,
		`{"a":1}{"a":2}`:                   `invalid JSON at byte 8`,
		`[1]`:                              `they are the array [1]`,
		`"ls -l"`:                          `where an object should be`,
	} {
		got, err := Parse(given)
		if err == nil && string(got) != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %s, %v; want %s", given, got, err, want)
		}
	}
}

// Each of these would take ages, or all of the stack, without the walk's bounds.
func TestHostileInputEnds(t *testing.T) {
	var doubling, chain strings.Builder
	for i := range 100 {
		fmt.Fprintf(&doubling, `"%d":{"anyOf":[{"$ref":"#/d/%d"},{"$ref":"#/d/%[2]d"}]},`, i, i+1)
	}
	for i := range 50_000 {
		fmt.Fprintf(&chain, `"%d":{"$ref":"#/d/%d"},`, i, i+1)
	}
	long := `"` + strings.Repeat("a", 1<<20) + `"`
	for name, c := range map[string]struct{ schema, x string }{
		"loop":     {`{"properties":{"x":{"$ref":"#/properties/x"}}}`, `1`},
		"doubling": {`{"properties":{"x":{"$ref":"#/d/0"}},"d":{` + doubling.String() + `"100":{"type":"array"}}}`, long},
		"chain":    {`{"properties":{"x":{"$ref":"#/d/0"}},"d":{` + chain.String() + `"":{}}}`, `1`},
		"nested":   {`{"additionalProperties":{"anyOf":[{"$ref":"#"},{"$ref":"#"}]},"type":"object"}`, strings.Repeat(`{"a":`, 200) + long + strings.Repeat("}", 200)},
		"wide":     {`{"properties":{"x":{"items":{"allOf":[` + strings.Repeat(integer+",", 20_000) + `{}]}}}}`, "[" + strings.Repeat("1,", 50_000) + "1]"},
	} {
		s, args := Compile(core.Object(c.schema)), core.Object(`{"x":`+c.x+`}`)
		if got, err := s.Repair(args); got != args || err != nil {
			t.Errorf("%s: got %.80s, %v", name, got, err)
		}
		if err := s.Explain(args); len(err.Error()) > 200 {
			t.Errorf("%s: got %.300v", name, err)
		}
	}
}

// unjudged finds what the validator is no oracle for: numbers that it rounds, an older
// draft's tuples, and keywords that change what others mean.
var unjudged = regexp.MustCompile(`\d[eE]|[\d.]{16}|"items"\s*:\s*\[|\$schema|\$id`)

// holds checks Repair against the validator, which is asked only about schemas that it can finish.
func holds(t *testing.T, schema, args core.Object) {
	t.Helper()
	s := Compile(schema)
	got, err := s.Repair(args)
	_ = s.Explain(args)
	if err == nil {
		again, err := s.Repair(got)
		if got.Check() != nil || err != nil || !sameValue(again, got) {
			t.Fatalf("%s by %s gave %s, and then %s, %v", args, schema, got, again, err)
		}
	}
	var parsed jsonschema.Schema
	var value any
	if unjudged.MatchString(string(schema+args)) || strings.Count(string(schema), "$ref") > 6 || schema.Decode(&parsed) != nil || args.Decode(&value) != nil {
		return
	}
	resolved, unusable := parsed.Resolve(nil)
	if unusable != nil || resolved.Validate(value) != nil || err != nil && strings.Contains(err.Error(), "twice") {
		return
	}
	if err != nil || !sameValue(got, args) {
		t.Fatalf("%s fits %s, but gave %s, %v", args, schema, got, err)
	}
}

func sameValue(a, b core.Object) bool {
	var x, y any
	return a == b || a.Decode(&x) == nil && b.Decode(&y) == nil && reflect.DeepEqual(x, y)
}

func TestWhatFitsIsKept(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func() (schema, given string) {
		if random.IntN(2) == 0 {
			c := refusals[random.IntN(len(refusals))]
			return c.schema, c.given
		}
		c := repairs[random.IntN(len(repairs))]
		return c.schema, c.given
	}
	for range 500 {
		a, given := pick()
		b, _ := pick()
		keyword := []string{"anyOf", "oneOf", "allOf"}[random.IntN(3)]
		holds(t, schemaOf(`{"`+keyword+`":[`+b+`,`+a+`]}`), core.Object(`{"x":`+given+`}`))
	}
}

func FuzzRepair(f *testing.F) {
	for _, c := range append(repairs, refusals...) {
		f.Add(c.schema, c.given)
	}
	f.Fuzz(func(t *testing.T, x, given string) {
		args := core.Object(`{"x":` + given + `}`)
		if args.Check() == nil {
			holds(t, schemaOf(x), args)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(`"{\"a\":\"b\n\"}"`)
	f.Add("{\"a\":\"\\\\\n\"}")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Parse(text)
		if err == nil && (got.Check() != nil || !json.Valid([]byte(got))) {
			t.Fatalf("%q gave %q", text, got)
		}
		if text != "" && core.Object(text).Check() == nil && string(got) != strings.TrimSpace(text) {
			t.Fatalf("%q became %q", text, got)
		}
		if kept := Hide(text, func(s string) string { return s }); kept != text {
			t.Fatalf("%q holds no secret, but became %q", text, kept)
		}
	})
}

func BenchmarkRepair(b *testing.B) {
	s := Compile(schemaOf(`{"type":["array","string"],"items":{"type":"integer"}}`))
	for _, c := range [][2]string{
		{"fits", `"ls -l"`},
		{"10k-items", "[" + strings.Repeat(`"1",`, 10_000) + "1]"},
		{"1M-items", "[" + strings.Repeat(`"1",`, 1_000_000) + "1]"},
	} {
		args := core.Object(`{"x":` + c[1] + `}`)
		b.Run(c[0], func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = s.Repair(args)
			}
		})
	}
}
