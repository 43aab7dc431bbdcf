package core

// IPythonArgs are the arguments of run_ipython.
type IPythonArgs struct {
	Code    string  `json:"code" jsonschema:"the Python source of the cell"`
	Timeout float64 `json:"timeout,omitempty" jsonschema:"seconds after which the cell is interrupted"`
	// IncludeExtra and KernelInitCode are OpenHands' and have no effect:
	// only Code runs, so only Code needs to be shown for approval.
	IncludeExtra   bool   `json:"include_extra,omitempty"`
	KernelInitCode string `json:"kernel_init_code,omitempty"`
	Thought        string `json:"thought,omitempty"`
}

// IPythonExtras are the extras of a run_ipython observation.
type IPythonExtras struct {
	Code      string   `json:"code"`
	ImageURLs []string `json:"image_urls,omitempty"`
	Failed    bool     `json:"failed,omitempty"` // the cell raised, was interrupted, or ended Python
	TimedOut  bool     `json:"timed_out,omitempty"`
	Restarted bool     `json:"restarted,omitempty"` // earlier cells ran in another process
}
