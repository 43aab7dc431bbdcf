package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
)

type shouted string

func (s *shouted) UnmarshalText(text []byte) error {
	*s = shouted(strings.ToUpper(string(text)))
	return nil
}

type Inner struct{ Deep, Text string }

type mixed struct {
	Inner
	Text    string `json:"text"`
	Bare    string
	Hidden  string `json:"-"`
	Quoted  string `json:"quoted,string"`
	Shouted shouted
	Pointer *string
	Data    []byte
	Any     any
	N       int
	List    []string
}

type counted struct {
	Text  string
	Calls int
}

func (c *counted) UnmarshalJSON(data []byte) error {
	c.Calls++
	return json.Unmarshal(data, &struct{ Text *string }{&c.Text})
}

func decodesAlike[A any](t *testing.T, args core.Object) {
	t.Helper()
	var got, want A
	err, wantErr := argsDecoder[A]()(args, &got), args.Decode(&want)
	if fmt.Sprint(err) != fmt.Sprint(wantErr) || err == nil && !reflect.DeepEqual(got, want) {
		t.Fatalf("%.40v (%v), want %.40v (%v), from %s", got, err, want, wantErr, args)
	}
}

func TestArgumentsDecodeAsInEncodingJSON(t *testing.T) {
	long := strings.Repeat("abcd", longText/4)
	names := strings.Fields(`text Text TEXT t\u0065xt bare Hidden - quoted Shouted Pointer Data Any N List Deep unknown \"`)
	values := []string{
		`"short"`, `""`, `"a\tb"`, `"\x"`, `null`, `7`, `["` + long + `"]`, `"` + long + `"`, `"é` + long + `"`, `"\"` + long + `\""`,
		`"\n\\\/\ud83d\ude00\ud83d\u0000` + long + `"`, `"` + long + "\xff\"", `"` + long,
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		var fields []string
		for range 1 + random.IntN(3) {
			fields = append(fields, `"`+names[random.IntN(len(names))]+`": `+values[random.IntN(len(values))])
		}
		args := core.Object("{" + strings.Join(fields, ", ") + "}")
		decodesAlike[mixed](t, args)
		decodesAlike[counted](t, args)
		decodesAlike[map[string]any](t, args)
	}
}

func TestWholeNumbersFitIntegersHoweverTheyAreWritten(t *testing.T) {
	type numbers struct {
		N    int
		List []int64
		X    float64
	}
	h := Handle("n", "", func(_ context.Context, _ *Call, args numbers) (Result, error) { return Text(fmt.Sprint(args)), nil })
	for args, want := range map[core.Object]string{
		`{"N":3.0,"List":[-1e3,9007199254740993],"X":0.5}`: "{3 [-1000 9007199254740993] 0.5}",
		`{"N":3.5}`:                     "",
		`{"List":[9007199254740993.0]}`: "",
	} {
		got, err := h.Func(t.Context(), &Call{Call: core.Call{Args: args}})
		if got.Content != want || errors.Is(err, core.ErrInvalidArguments) != (want == "") {
			t.Errorf("%s gave %q, %v", args, got.Content, err)
		}
	}
}

// Each ~ in the input stands for a long text.
func FuzzDecodeArgs(f *testing.F) {
	f.Add(`{"text":"~\n","Bare":"~","N":7,"quoted":"\"~\"","Deep":"\ud83d~"}`)
	long := strings.Repeat("a", longText)
	f.Fuzz(func(t *testing.T, text string) {
		decodesAlike[mixed](t, core.Object(strings.Replace(text, "~", long, 4)))
	})
}
