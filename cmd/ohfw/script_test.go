package main

import (
	"strings"
	"testing"
)

func FuzzScript(f *testing.F) {
	f.Add("{\"action\":\"run\",\"args\":{\"command\":\"ls\\u001b\"}}\r\n\n{\"observation\":\"run\"}")
	f.Fuzz(func(t *testing.T, text string) {
		for action, err := range readScript("script", strings.NewReader(text)) {
			if err != nil {
				if !strings.HasPrefix(err.Error(), "script:") {
					t.Fatalf("the error does not say where: %v", err)
				}
				return
			}
			if _, err := action.MarshalJSON(); err != nil || action.Action == "" || action.Cause.Valid {
				t.Fatalf("%+v: %v", action, err)
			}
			if lines := excerpt(describe(action), 4); len(lines) > 5 {
				t.Fatalf("%d lines", len(lines))
			}
		}
	})
}
