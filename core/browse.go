package core

// BrowseArgs are the arguments of browse.
type BrowseArgs struct {
	URL          string  `json:"url" jsonschema:"a web address, or a file in the workspace"`
	ReturnAXTree bool    `json:"return_axtree,omitempty" jsonschema:"also return the accessibility tree, with links and element ids"`
	Screenshot   bool    `json:"screenshot,omitempty" jsonschema:"also return a picture of the window"`
	Timeout      float64 `json:"timeout,omitempty" jsonschema:"seconds to wait for the page"`
	Thought      string  `json:"thought,omitempty"`
}

// BrowseInteractiveArgs are the arguments of browse_interactive.
type BrowseInteractiveArgs struct {
	BrowserActions string  `json:"browser_actions" jsonschema:"Python-style calls, one a line"`
	Screenshot     bool    `json:"screenshot,omitempty" jsonschema:"also return a picture of the window"`
	Timeout        float64 `json:"timeout,omitempty" jsonschema:"seconds that all of the calls may take"`
	// ReturnAXTree and SendMsgToUser are OpenHands' and have no effect: the
	// answer is always the tree, which holds the page's text.
	ReturnAXTree  bool   `json:"return_axtree,omitempty"`
	SendMsgToUser string `json:"browsergym_send_msg_to_user,omitempty"`
	Thought       string `json:"thought,omitempty"`
}

// BrowseExtras are the extras of a browse observation, which answers both actions.
type BrowseExtras struct {
	URL                    string   `json:"url"`
	TriggerByAction        string   `json:"trigger_by_action"`
	Error                  bool     `json:"error"`
	OpenPagesURLs          []string `json:"open_pages_urls"`
	ActivePageIndex        int      `json:"active_page_index"`
	LastBrowserAction      string   `json:"last_browser_action"`
	LastBrowserActionError string   `json:"last_browser_action_error"`
	FocusedElementBID      string   `json:"focused_element_bid"`
	ImageURLs              []string `json:"image_urls,omitempty"` // the screenshot
	Restarted              bool     `json:"restarted,omitempty"`  // earlier actions had another browser
}
