// Package suggest finds the name that a user probably meant.
package suggest

import "strings"

// maxWord bounds the work: nobody mistypes a name this long.
const maxWord = 128

// Closest returns the known name nearest to word, ignoring case, or "" when
// none is near. Near means at most one edit for every three characters, where
// swapping two neighbours is one edit. Of equally near names, the first wins.
// A name that word abbreviates, as "cmd" does "command", is nearer than a misspelling.
func Closest(word string, known []string) string {
	if word == "" || len(word) > maxWord {
		return ""
	}
	w := []rune(strings.ToLower(word))
	best, least := "", maxWord
	for _, name := range known {
		if len(name) > maxWord {
			continue
		}
		n := []rune(strings.ToLower(name))
		d := distance(w, n)
		if abbreviates(w, n) {
			d -= maxWord
		}
		if d < least && d <= max(len(w), len(n))/3 {
			best, least = name, d
		}
	}
	return best
}

// abbreviates reports whether word is name with inner letters left out. Only a
// short word counts: in a longer one, a slip is the likelier cause.
func abbreviates(word, name []rune) bool {
	if len(word) < 3 || len(word) > 4 || len(name) < len(word) || len(name) > 3*len(word) ||
		word[0] != name[0] || word[len(word)-1] != name[len(name)-1] {
		return false
	}
	for _, r := range name {
		if len(word) > 0 && word[0] == r {
			word = word[1:]
		}
	}
	return len(word) == 0
}

// distance counts the insertions, deletions, substitutions and swaps from a to b.
func distance(a, b []rune) int {
	older, prev, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range prev {
		prev[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			cost := 1
			if a[i-1] == b[j-1] {
				cost = 0
			}
			row[j] = min(prev[j]+1, row[j-1]+1, prev[j-1]+cost)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
		older, prev, row = prev, row, older
	}
	return prev[len(b)]
}
