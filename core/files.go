package core

// ReadArgs are the arguments of read. Relative paths start at the workspace.
type ReadArgs struct {
	Path string `json:"path"`
	// Start and End select lines, counted from 0 and without End itself.
	// An End of 0 or -1 is the end of the file.
	Start int `json:"start,omitempty"`
	End   int `json:"end,omitempty"`
	// ViewRange selects the first and last line, counted from 1, and numbers them.
	ViewRange []int `json:"view_range,omitempty"`
	// ImplSource "oh_aci" numbers the lines, as the editor's view does.
	ImplSource string `json:"impl_source,omitempty"`
	Thought    string `json:"thought,omitempty"`
}

// WriteArgs are the arguments of write.
type WriteArgs struct {
	Path    string `json:"path"`
	Content string `json:"content"`
	// Start and End select the lines to replace, counted from 0 and without End
	// itself. No End, or -1, is the end of the file.
	Start   int    `json:"start,omitempty"`
	End     *int   `json:"end,omitempty"`
	Thought string `json:"thought,omitempty"`
}

// The commands of edit.
const (
	EditView    = "view"
	EditCreate  = "create"
	EditReplace = "str_replace"
	EditInsert  = "insert"
	EditUndo    = "undo_edit"
)

// EditArgs are the arguments of edit.
type EditArgs struct {
	Command    string  `json:"command,omitempty"`
	Path       string  `json:"path"`
	FileText   *string `json:"file_text,omitempty"`
	OldStr     string  `json:"old_str,omitempty"`
	NewStr     string  `json:"new_str,omitempty"`
	InsertLine *int    `json:"insert_line,omitempty"`
	ViewRange  []int   `json:"view_range,omitempty"`
	Thought    string  `json:"thought,omitempty"`

	// OpenHands records these with every edit. They are accepted and have no effect.
	Content    string `json:"content,omitempty"`
	Start      int    `json:"start,omitempty"`
	End        int    `json:"end,omitempty"`
	ImplSource string `json:"impl_source,omitempty"`
}

// FileExtras are the extras of read, write and edit observations.
type FileExtras struct {
	Path      string `json:"path"`
	PrevExist bool   `json:"prev_exist,omitempty"` // a changed file was there before
	Diff      string `json:"diff,omitempty"`       // the change as a unified diff, for display
}
