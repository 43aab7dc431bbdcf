package sdk

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
)

func TestDecodingErrorsAreInJSONsTerms(t *testing.T) {
	type Size struct {
		Width uint8 `json:"width"`
	}
	type args struct {
		Size
		N     *int16            `json:"n"`
		X     float32           `json:"x"`
		Box   struct{ Size }    `json:"box"`
		Boxes []Size            `json:"boxes"`
		Tags  map[string]string `json:"tags"`
		When  time.Time         `json:"when"`
		Data  []byte            `json:"data"`
		Host  netip.Addr        `json:"host"`
		Flag  core.Flag         `json:"flag"`
	}
	h := Handle("k", "", func(context.Context, *Call, args) (Result, error) { return Text("ran"), nil })
	for given, want := range map[core.Object]string{
		`{"x":1.0,"width":-1}`:      `"width" must be an integer from 0 to 255, not the number -1.`,
		`{"n":1e5}`:                 `"n" must be an integer from -32768 to 32767, not the number 100000.`,
		`{"x":1e300}`:               `"x" must be a number that fits 32 bits, not the number 1e300.`,
		`{"box":{"width":"wide"}}`:  `a value in "box" must be an integer from 0 to 255, not a string.`,
		`{"box":[]}`:                `"box" must be an object, not an array.`,
		`{"boxes":[{"width":256}]}`: `a value in "boxes" must be an integer from 0 to 255, not the number 256.`,
		`{"boxes":true}`:            `"boxes" must be an array, not a boolean.`,
		`{"boxes":[1]}`:             `a value in "boxes" must be an object, not a number.`,
		`{"tags":{"a":1}}`:          `a value in "tags" must be a string, not a number.`,
		`{"when":"today"}`:          `"when" needs a time such as "2030-01-31T09:00:00Z", not "today".`,
		`{"data":"?"}`:              `"data" needs base64 text, and holds other text.`,
		`{"host":1}`:                `"host" must be a string, not a number.`,
		`{"n":1,"flag":"maybe"}`:    `"flag" cannot be read: expected true or false, found "maybe".`,
	} {
		_, err := h.Func(t.Context(), &Call{Call: core.Call{Args: given}})
		if !errors.Is(err, core.ErrInvalidArguments) || err.Error() != `Invalid arguments for "k": `+want {
			t.Errorf("%s: got %v, want %s", given, err, want)
		}
	}
}
