package memo

import (
	"fmt"
	"testing"
)

func TestKeepsWhatIsInUse(t *testing.T) {
	var c Cache[uint64]
	computed := map[uint64]int{}
	get := func(key uint64, size int) {
		if got := c.Get(key, func() (uint64, int) { computed[key]++; return key, size }); got != key {
			t.Fatalf("got %d for %d", got, key)
		}
	}
	for key := range uint64(100) {
		get(0, 1)
		get(key+1, generation/4)
		get(1000, generation+1)
	}
	get(1, generation/4)
	if got := fmt.Sprint(computed[0], computed[1], computed[1000]); got != "1 2 100" || len(c.recent)+len(c.older) > 10 {
		t.Errorf("the used, unused and huge values were computed %s times, and %d are kept", got, len(c.recent)+len(c.older))
	}
}
