package server

import (
	"slices"
	"testing"

	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/stream"
)

func TestAClientSeesAndDropsSafeguards(t *testing.T) {
	f := start(t, withModel(llmtest.Say("Done.")))
	f.write("s", 2, steps)
	must(t, f.files.Bucket("s", stream.SessionBucket).Put(t.Context(), "safeguards", []byte("confirmation_mode\ncareful")))
	if got := f.statusOf("s").Safeguards; !slices.Equal(got, []string{"confirmation_mode", "the guard careful"}) {
		t.Errorf("got %q", got)
	}
	for route, body := range map[string]string{"messages": `{"content":"Go."}`, "actions": `{"action":"echo"}`, "resume": "", "actions/0/approve": ""} {
		f.refused(409, "unguarded", "with POST api/sessions/s/drop-safeguards", "POST api/sessions/s/"+route, body)
	}
	f.refused(400, "invalid_request", "steers", "POST api/sessions/s/actions", `{"action":"safeguards_changed","args":{"dropped":["confirmation_mode"]}}`)
	f.call(202, "POST api/sessions/s/drop-safeguards", "")
	f.call(200, "POST api/sessions/s/messages?wait=60", `{"content":"Go."}`)
	if got := f.statusOf("s").Safeguards; slices.Contains(got, "confirmation_mode") || !slices.Contains(got, "the guard careful") {
		t.Errorf("got %q", got)
	}
}
