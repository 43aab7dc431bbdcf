package guesttest

import "github.com/ohfw/ohfw/internal/wire"

// Plugin returns a module with a description. It runs code on each request about
// an action, and answers it with the one field result. Its second function, of no
// arguments, loops for ever.
func Plugin(description, code, result string) Sections {
	const longestOther = 30 // bytes in a request to describe, start or close
	described := string(wire.Append(nil, wire.OK(description)))
	answered := string(wire.Append(nil, wire.OK(result)))
	reply := func(address, size int) string { return I64(int64(address)<<32|int64(size)) + "\x0f" }
	serve := "\x20\x00" + I32(longestOther) + "\x4b\x04\x40" + code + reply(len(described), len(answered)) + "\x0b" + reply(0, len(described))
	return Sections{
		Types:     {"\x60\x01\x7f\x01\x7e", "\x60\x00\x00"},
		Functions: {"\x00", "\x01"},
		Memories:  {"\x00\x01"},
		Exports:   {Sized("memory") + "\x02\x00", Sized("ohfw_serve") + "\x00\x00"},
		Code:      {Body(serve), Body(Forever(""))},
		Data:      {"\x00" + I32(0) + "\x0b" + Sized(described+answered)},
	}
}

// EndlessInitialize returns a module whose _initialize loops.
func EndlessInitialize() []byte {
	module := Plugin("", "", "")
	module[Exports] = append(module[Exports], Sized("_initialize")+"\x00\x01")
	return module.Bytes()
}
