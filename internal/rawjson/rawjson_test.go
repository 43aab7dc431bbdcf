package rawjson

import (
	"encoding/json"
	"strings"
	"testing"
)

func FuzzObjectText(f *testing.F) {
	f.Add("plain")
	f.Add("\"é\\\n\x00\xff")
	f.Fuzz(func(t *testing.T, text string) {
		o, want := Builder(nil).Int("n", 1).Text("s", text).Object(), strings.ToValidUTF8(text, "\uFFFD")
		var got struct{ S string }
		if err := json.Unmarshal([]byte(o), &got); err != nil || got.S != want || String(o.Get("s")) != want {
			t.Fatalf("%q became %s: %v", text, o, err)
		}
		if o = Builder(nil).Field(text, "7").Object(); Int(o.Get(want)) != 7 {
			t.Fatalf("the name %q became %s", text, o)
		}
	})
}
