package trajectory

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// FuzzSplit requires that the splitter agrees with package json on a list of
// events, however the bytes arrive, and that no record makes a reader panic.
func FuzzSplit(f *testing.F) {
	f.Add(`[{"action":"run","args":{"a":["}\"\\",{}]},"l":[1]}, {"observation":"run","extras":{"exit_code":1}}]`)
	f.Add(`{"id":1,"history":[[{"kind":"ActionEvent","id":"a","action":{}}]],"x":[]} {"trajectory":[]}`)
	f.Add(`[{"action":"edit","args":{"translated_ipython_code":"print(file_editor(**{'a': '\\x41\\'', 'b': None}))"}}]`)
	f.Fuzz(func(t *testing.T, text string) {
		var got []string
		s := splitter{names: map[int]string{}, yield: func(r record) error {
			got = append(got, r.text)
			_ = readV0(new(entry), r, glance(r.text))
			_ = (&v1Reader{ids: newUUIDs()}).read(new(entry), r)
			return nil
		}}
		err := s.split("f", iotest.OneByteReader(strings.NewReader(text)))
		var items []json.RawMessage
		if json.Unmarshal([]byte(text), &items) != nil || items == nil {
			return
		}
		var want []string
		for _, item := range items {
			if want = append(want, string(item)); !strings.HasPrefix(string(item), `{"action"`) && !strings.HasPrefix(string(item), `{"observation"`) {
				return
			}
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("split into %q, %v; want %q", got, err, want)
		}
	})
}
