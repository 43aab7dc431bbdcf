package remote

import (
	"encoding/json"
	"slices"
	"testing"
)

func chunks(text string, size uint8) (pieces []string) {
	for piece := range slices.Chunk([]byte(text), int(size)+1) {
		pieces = append(pieces, string(piece))
	}
	return pieces
}

// FuzzArguments sends any JSON object as increments, and as all the text so far.
func FuzzArguments(f *testing.F) {
	f.Add(`{"a":{"a":1}}`, uint8(4))
	f.Add(`{"command":"touch x"}`, uint8(0))
	f.Add(`{"a":{}}`, uint8(0))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		var increments, totals Arguments
		soFar := ""
		for _, piece := range chunks(text, size) {
			soFar += piece
			increments.Add(piece)
			totals.Add(soFar)
		}
		if !json.Valid([]byte(text)) || text[0] != '{' {
			return
		}
		if increments.String() != text || totals.String() != text {
			t.Errorf("got %q from increments and %q from totals", increments.String(), totals.String())
		}
	})
}

// FuzzSpeech requires that what is shown is the text, however the stream was cut.
func FuzzSpeech(f *testing.F) {
	f.Add(" <think>a</think>\n<think>b</think> c <think>", uint8(0))
	f.Add("a\n</think>\nb", uint8(2))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		if len(text) > 250 { // Past this, leading space is no longer held back.
			return
		}
		hear := func(pieces []string) [2]string {
			shown := ""
			s := speech{show: func(piece string) { shown += piece }, mayOpenUnseen: true, holdBack: true}
			for _, piece := range pieces {
				s.add(piece)
			}
			s.end()
			if shown != s.text.String() {
				t.Errorf("showed %q of the text %q", shown, s.text.String())
			}
			return [2]string{shown, s.thought}
		}
		if whole, cut := hear([]string{text}), hear(chunks(text, size)); whole != cut {
			t.Errorf("got %q whole, and %q in pieces", whole, cut)
		}
	})
}
