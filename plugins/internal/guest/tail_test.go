package guest

import (
	"strings"
	"testing"
)

func TestLastWords(t *testing.T) {
	noise := strings.Repeat("main.deep()\n\tmain.go:1\n", 1000)
	for want, printed := range map[string]string{
		"panic: second":                   "panic: first\nrecovered\npanic: second\n" + noise,
		"panic: outer\n\tpanic: inner":    "panic: outer\n\tpanic: inner\n" + noise,
		"panic: after half a line":        strings.Repeat(".", 300<<10) + "panic: after half a line\n" + noise,
		"fatal error: oops\nmain.deep()":  "fatal error: oops\nruntime.throw()\n\tpanic.go:1\n" + noise,
		"panicked at src/lib.rs:3:5:\nno": "thread 'main' panicked at src/lib.rs:3:5:\nno\n" + noise,
		"SIGSEGV: bad\nPC=0x1":            "SIGTERM: noted\nSIGSEGV: bad\nPC=0x1\n" + noise,
		"Traceback (most":                 "hello\nTraceback (most recent call last):\n" + noise,
		"my *** is ?":                     "my secret is \xff\n",
	} {
		var tail Tail
		tail.Add([]byte(printed))
		if got := tail.LastWords(strings.NewReplacer("secret", "***").Replace); !strings.HasPrefix(got, want) || len(got) > quoteSize {
			t.Errorf("got %.60q (%d bytes), want %q", got, len(got), want)
		}
	}
}
