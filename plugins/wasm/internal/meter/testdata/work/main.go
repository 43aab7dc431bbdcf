// This guest folds varied work into one number: goroutines, panics, maps and the collector.
package main

import (
	"math"
	"runtime"
	"slices"
	"strconv"
)

func main() {}

func fib(n uint64) uint64 {
	if n < 2 {
		return n
	}
	return fib(n-1) + fib(n-2)
}

func divide(a, b uint64) (q uint64) {
	defer func() {
		if recover() != nil {
			q = 77
		}
	}()
	return a / b
}

//go:wasmexport work
func work(seed uint32) uint64 {
	numbers := make(chan uint64)
	go func() {
		defer close(numbers)
		for x, i := uint64(seed), 0; i < 200; i++ {
			x = x*6364136223846793005 + 1442695040888963407
			numbers <- x >> 20
		}
	}()
	counts := map[string]uint64{}
	var keys []string
	for n := range numbers {
		key := strconv.FormatFloat(math.Sqrt(float64(n%97)), 'g', -1, 64)
		counts[key] += divide(n, n%5)
		keys = append(keys, key)
	}
	slices.Sort(keys)
	runtime.GC()
	sum := fib(uint64(seed % 15))
	for _, key := range keys {
		sum = sum*31 + counts[key] + uint64(len(key))
	}
	return sum
}
