package main

import "strconv"

const (
	steps    = 1_000
	stepTask = "Think it through."
)

func init() {
	register(row{name: "step", order: 50, per: "step", goal: 2, peerName: "eino 0.9 ADK runner", peer: stepEino})
}

// stepArguments differ at each step, as they do for an agent that is not stuck.
func stepArguments(step int) string {
	return `{"thought":"` + thought + " " + strconv.Itoa(step) + `"}`
}
