package files

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// maxDiffLines bounds the lines that are compared, at hundreds of bytes of memory each.
const maxDiffLines = 100_000

var hunkStart = regexp.MustCompile(`(?m)^@@ -(\d+)(,\d+)? \+(\d+)`)

// unified returns the diff of a change. Of long texts it compares only the part
// that differs, and if that is long too, it only says where it is.
func unified(name, before, after string) string {
	long := func() bool { return strings.Count(before, "\n")+strings.Count(after, "\n") > maxDiffLines }
	if !long() {
		return udiff.Unified("a/"+name, "b/"+name, before, after)
	}
	head, tail, shorter := 0, 0, min(len(before), len(after))
	for head < shorter && before[head] == after[head] {
		head++
	}
	for head+tail < shorter && before[len(before)-1-tail] == after[len(after)-1-tail] {
		tail++
	}
	const margin = 5 // lines, to leave room for context
	skipped := max(0, strings.Count(before[:head], "\n")-margin)
	head = lineStart(before, skipped)
	tail -= lineStart(before[len(before)-tail:], margin)
	before, after = before[head:len(before)-tail], after[head:len(after)-tail]
	if long() {
		return fmt.Sprintf("--- a/%s\n+++ b/%[1]s\n[The change is too long to show: from line %d, %d lines became %d.]\n", name, skipped+1, countLines(before), countLines(after))
	}
	return hunkStart.ReplaceAllStringFunc(udiff.Unified("a/"+name, "b/"+name, before, after), func(header string) string {
		parts := hunkStart.FindStringSubmatch(header)
		from, _ := strconv.Atoi(parts[1])
		to, _ := strconv.Atoi(parts[3])
		return fmt.Sprintf("@@ -%d%s +%d", from+skipped, parts[2], to+skipped)
	})
}
