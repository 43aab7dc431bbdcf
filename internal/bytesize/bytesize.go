// Package bytesize reads sizes as users write them.
package bytesize

import (
	"regexp"
	"strconv"
	"strings"
)

var pattern = regexp.MustCompile(`(?i)^(\d{1,13}(?:\.\d+)?) ?(?:([kmg])(i?))?b$`)

// Parse returns the bytes in a size such as "128MiB" or "1.5 GB", or 0.
func Parse(text string) int64 {
	parts := pattern.FindStringSubmatch(text)
	if parts == nil {
		return 0
	}
	size, _ := strconv.ParseFloat(parts[1], 64)
	step := 1000.0
	if parts[3] != "" {
		step = 1024
	}
	if parts[2] != "" {
		for range 1 + strings.Index("kmg", strings.ToLower(parts[2])) {
			size *= step
		}
	}
	return int64(min(size, 1<<50))
}
