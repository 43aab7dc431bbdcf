package main

import "strings"

const processCalls = 5_000

// Both plugins decode echoArgs, which is 128 bytes, and answer with its text.
var (
	echoText = strings.Repeat("x", 128-len(`{"text":""}`))
	echoArgs = `{"text":"` + echoText + `"}`
)

func init() {
	register(row{name: "process", order: 90, per: "call", goal: 3, peerName: "go-plugin 1.8, unary gRPC", peer: processGRPC})
}
