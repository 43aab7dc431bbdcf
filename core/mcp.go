package core

// MCPArgs are the arguments of call_tool_mcp.
type MCPArgs struct {
	// Name is the tool's own name, or SERVER__TOOL to choose among servers.
	Name      string `json:"name"`
	Arguments Object `json:"arguments,omitempty"`
	Thought   string `json:"thought,omitempty"`
}

// MCPExtras are the extras of an mcp observation.
type MCPExtras struct {
	Name      string `json:"name"`
	Arguments Object `json:"arguments"`
	// Structured is the tool's structured result, if it gave one.
	Structured any `json:"structured_content,omitempty"`
}
