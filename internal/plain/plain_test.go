package plain

import "testing"

func TestControlCharactersStayText(t *testing.T) {
	const hostile = "é\x1b[2J\r\u202e\u009b\r\n\tx"
	if got := Text(hostile); got != `é\x1b[2J\r\u202e\u009b`+"\n\tx" {
		t.Error(got)
	}
	if got := Line("a\nbcdef", 4); got != `a\nbc…` {
		t.Error(got)
	}
}
