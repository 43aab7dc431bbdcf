//go:build race

package compiler

// slowdown is how many times longer the race detector makes a compilation.
const slowdown = 20
