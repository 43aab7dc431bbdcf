package sdk

// registered is the plugin that this module or process serves. Hosts never use it.
var registered Plugin

// Register makes p the plugin that this program serves. Call it from init:
// a WASM module never runs main.
func Register(p Plugin) { registered = p }
