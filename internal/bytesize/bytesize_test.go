package bytesize

import "testing"

func FuzzParse(f *testing.F) {
	for text, want := range map[string]int64{"128MiB": 128 << 20, "1.5 gb": 1_500_000_000, "7B": 7, "7": 0, "-1kB": 0, "9999999999999GiB": 1 << 50} {
		if got := Parse(text); got != want {
			f.Errorf("%s: got %d, want %d", text, got, want)
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size := Parse(text); size < 0 || size > 1<<50 {
			t.Errorf("got %d", size)
		}
	})
}
