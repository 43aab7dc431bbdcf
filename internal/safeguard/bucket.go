package safeguard

import (
	"slices"
	"strings"
)

// BucketKey is where ohfw 0.1 kept the safeguards of a session's latest task, in
// the session's own bucket. They hold until the log speaks of safeguards.
const BucketKey = "safeguards"

// FromBucket names the safeguards in the value of [BucketKey], which has one on
// each line, and guards by their bare names.
func FromBucket(value []byte) []string {
	var names []string
	for name := range strings.SplitSeq(string(value), "\n") {
		switch name {
		case "":
		case Sandbox, Confirmation, NetworkCut:
			names = append(names, name)
		default:
			names = append(names, Guard(name))
		}
	}
	return names
}

// AddGuards adds to the value of [BucketKey] guards as verdicts name them. It leaves
// out the guard "sandbox", which only stands in where a machine has none.
func AddGuards(value []byte, guards []string) []byte {
	names := slices.Concat(strings.Split(string(value), "\n"), guards)
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" || name == "sandbox" })
	slices.Sort(names)
	return []byte(strings.Join(slices.Compact(names), "\n"))
}
