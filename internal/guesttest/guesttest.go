// Package guesttest makes WebAssembly modules for tests, from source or byte by byte.
package guesttest

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
)

// BuildGo builds the Go package in dir as a library module. The same source gives the same
// bytes, so a compile cache can be shared between runs.
func BuildGo(dir, out string) error {
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-buildmode=c-shared", "-o", out, ".")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "GOFLAGS=")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", dir, err, output)
	}
	return nil
}

// The ids of a module's sections, in the order that it holds them.
const (
	Types = iota + 1
	Imports
	Functions
	Tables
	Memories
	Globals
	Exports
	Start
	Elements
	Code
	Data
)

// Sections holds the entries of each section, in the binary format.
type Sections map[byte][]string

// With returns a copy in which the given sections replace those of s.
func (s Sections) With(changes Sections) Sections {
	merged := maps.Clone(s)
	maps.Copy(merged, changes)
	return merged
}

// Bytes returns the module.
func (s Sections) Bytes() []byte {
	module := "\x00asm\x01\x00\x00\x00"
	for id := range byte(16) {
		if len(s[id]) == 0 {
			continue
		}
		var content []byte
		if id != 0 && id != Start {
			content = []byte(U32(uint32(len(s[id]))))
		}
		for _, entry := range s[id] {
			content = append(content, entry...)
		}
		module += string([]byte{id}) + Sized(string(content))
	}
	return []byte(module)
}

// U32 encodes an unsigned number.
func U32(n uint32) string { return string(binary.AppendUvarint(nil, uint64(n))) }

// Sized puts its length before s.
func Sized(s string) string { return U32(uint32(len(s))) + s }

// Body returns a function body that has no locals.
func Body(code string) string { return Sized("\x00" + code + "\x0b") }

// I32 returns an i32.const instruction.
func I32(v int32) string { return "\x41" + signed(int64(v)) }

// I64 returns an i64.const instruction.
func I64(v int64) string { return "\x42" + signed(v) }

func signed(v int64) string {
	var b []byte
	for ; v < -64 || v > 63; v >>= 7 {
		b = append(b, byte(v)|0x80)
	}
	return string(append(b, byte(v)&0x7f))
}

// Forever returns a loop that repeats code without end.
func Forever(code string) string { return "\x03\x40" + code + "\x0c\x00\x0b" }

// LocalsAcrossBranches returns a valid module whose n locals are live across n empty ifs.
// The compiler's memory grows with the square of n.
func LocalsAcrossBranches(n int) []byte {
	return withLocals(n, strings.Repeat("\x20\x00\x04\x40\x0b", n), "")
}

// LocalsInLoops returns a valid module that reads n locals inside n nested loops.
// The compiler's time grows faster than the square of n.
func LocalsInLoops(n int) []byte {
	return withLocals(n, strings.Repeat("\x03\x40", n), strings.Repeat("\x20\x00\x0d\x00\x0b", n))
}

// withLocals returns a module whose function reads each of its locals between two pieces of code.
func withLocals(n int, before, after string) []byte {
	var reads strings.Builder
	for i := range n {
		reads.WriteString("\x20" + U32(uint32(i+1)) + "\x1a")
	}
	body := "\x01" + U32(uint32(n)) + "\x7f" + before + reads.String() + after + "\x0b"
	return Sections{Types: {"\x60\x01\x7f\x00"}, Functions: {"\x00"}, Code: {Sized(body)}}.Bytes()
}
