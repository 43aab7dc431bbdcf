package kit

import (
	"iter"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// History yields the session's events of one kind from an id up to a call, as far
// as they can be read. A fork or an import has these, but none of a plugin's values.
func History(call *sdk.Call, start int64, kind string) iter.Seq[core.Event] {
	return func(yield func(core.Event) bool) {
		for from := start; ; {
			events, _ := call.Events(from, 256, kind)
			for _, e := range events {
				if from = e.ID + 1; e.ID >= call.ID || !yield(e) {
					return
				}
			}
			if len(events) == 0 {
				return
			}
		}
	}
}
