package wasm

import (
	"errors"
	"testing"

	g "github.com/ohfw/ohfw/plugins/wasm/internal/guesttest"
)

// wazero 1.12 finds this select valid, and panics while it compiles it. The meter
// would refuse it first, so the test goes around the meter.
func TestCompilerPanicIsAnError(t *testing.T) {
	code := "\xd0\x70\xd0\x70" + g.I32(0) + "\x1c\x01\x63\x70\x1a"
	module := g.Sections{g.Types: {"\x60\x00\x00"}, g.Functions: {"\x00"}, g.Code: {g.Body(code)}}
	if _, err := compile(t.Context(), module.Bytes(), ""); !errors.Is(err, errCompiler) {
		t.Fatalf("got %v", err)
	}
}
