// Package files is the built-in plugin that reads, writes and edits the files of
// a workspace. It changes no byte outside an edit, keeps modes, and replaces
// files atomically.
package files

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Plugin returns the plugin "files", which handles the kinds read, write and edit,
// and offers edit as the tool str_replace_editor. box says which workspaces are
// allowed, what to mask, and where spill files are; the caller owns it.
func Plugin(box *sandbox.Sandbox) sdk.Plugin {
	p := &plugin{box: box, sessions: kit.Sessions[*session]{New: func(*sdk.Call) *session { return &session{} }}}
	read := sdk.Handle(core.KindRead, "Read a file of the workspace, or list a folder.", handle(p, (*action).read))
	write := sdk.Handle(core.KindWrite, "Write a whole file of the workspace, replacing it if it exists.", handle(p, (*action).write))
	edit := sdk.Handle(core.KindEdit, "View, create or edit a file of the workspace.", handle(p, (*action).edit))
	read.Tools = []core.Tool{{Name: core.KindRead, Description: read.Description, Schema: readSchema, Args: `{"impl_source":"oh_aci"}`}}
	write.Tools = []core.Tool{{Name: core.KindWrite, Description: write.Description, Schema: writeSchema}}
	edit.Tools = []core.Tool{{Name: "str_replace_editor", Description: editorDescription, Schema: editorSchema}}
	return sdk.Plugin{Name: "files", Handlers: []sdk.Handler{read, write, edit}, EndSession: p.sessions.EndSession}
}

const editorDescription = "View, create and edit files in the workspace. " +
	"view shows a file with line numbers, an image, or two levels of a folder. " +
	"create makes a new file from file_text. " +
	"str_replace swaps old_str for new_str; old_str must occur exactly once, so include enough of the lines around it, without their numbers. " +
	"insert adds new_str after insert_line. undo_edit reverts the last change to the file."

const (
	pathProperty  = `"path":{"type":"string","description":"Absolute, or relative to the workspace."}`
	rangeProperty = `"view_range":{"type":"array","items":{"type":"integer"},"description":"First and last line to view, from 1. A last line of -1 is the end."}`

	readSchema   = `{"type":"object","required":["path"],"properties":{` + pathProperty + `,` + rangeProperty + `}}`
	writeSchema  = `{"type":"object","required":["path","content"],"properties":{` + pathProperty + `,"content":{"type":"string"}}}`
	editorSchema = `{"type":"object","required":["command","path"],"properties":{` +
		`"command":{"type":"string","enum":["view","create","str_replace","insert","undo_edit"]},` + pathProperty + `,` +
		`"file_text":{"type":"string","description":"For create: the whole file."},` +
		`"old_str":{"type":"string","description":"For str_replace: the exact text to replace."},` +
		`"new_str":{"type":"string","description":"For str_replace and insert: the new text."},` +
		`"insert_line":{"type":"integer","description":"For insert: the line after which the text goes. 0 is the top."},` + rangeProperty + `}}`
)

type plugin struct {
	box      *sandbox.Sandbox
	sessions kit.Sessions[*session]

	// changing keeps two sessions from losing one another's edits to a file.
	changing sync.Mutex
}

// session is what is remembered between the actions of a session.
type session struct {
	mu      sync.Mutex
	history []revision // oldest first
	sawMask bool       // a file was shown with a secret masked
}

// action is one call.
type action struct {
	*plugin
	*session
	ctx       context.Context
	id        string // of the session
	workspace string
	output    output.Config
}

func handle[A any](p *plugin, do func(*action, A) (sdk.Result, error)) func(context.Context, *sdk.Call, A) (sdk.Result, error) {
	return func(ctx context.Context, call *sdk.Call, args A) (sdk.Result, error) {
		workspace, err := p.box.Check(call.Workspace)
		if err != nil {
			return sdk.Result{}, err
		}
		s := p.sessions.Get(call)
		s.mu.Lock()
		defer s.mu.Unlock()
		return do(&action{p, s, ctx, call.Session, workspace, p.box.Output(call.Session)}, args)
	}
}

func (a *action) edit(args core.EditArgs) (sdk.Result, error) {
	switch args.Command {
	case core.EditView:
		return a.read(core.ReadArgs{Path: args.Path, ViewRange: args.ViewRange, ImplSource: numbered})
	case core.EditCreate:
		if args.FileText == nil {
			return sdk.Result{}, invalid("create needs file_text, the content of the new file")
		}
		return a.change(args.Path, true, func(f *file) (splice, error) {
			if f.exists {
				return splice{}, invalid("%s already exists, so it was not created; change it with str_replace, or replace it with write", f.path)
			}
			return splice{text: *args.FileText}, nil
		})
	case core.EditReplace:
		if args.NewStr == "" && (args.Content != "" || args.FileText != nil && *args.FileText != "") {
			return sdk.Result{}, invalid("str_replace takes the new text in new_str and nowhere else, so nothing was changed")
		}
		return a.change(args.Path, false, func(f *file) (splice, error) { return replace(f, args.OldStr, args.NewStr) })
	case core.EditInsert:
		if args.InsertLine == nil || args.NewStr == "" {
			return sdk.Result{}, invalid("insert needs new_str, and insert_line: the line after which it goes, or 0 for the top")
		}
		return a.change(args.Path, false, func(f *file) (splice, error) {
			return replaceLines(f, *args.InsertLine, *args.InsertLine, args.NewStr)
		})
	case core.EditUndo:
		return a.undo(args.Path)
	}
	commands := []string{core.EditView, core.EditCreate, core.EditReplace, core.EditInsert, core.EditUndo}
	if i := slices.Index(commands, strings.ToLower(strings.TrimSpace(args.Command))); i >= 0 {
		args.Command = commands[i]
		return a.edit(args)
	}
	return sdk.Result{}, invalid("command is %.40q; it must be one of %s", args.Command, strings.Join(commands, ", "))
}

func (a *action) write(args core.WriteArgs) (sdk.Result, error) {
	end := -1
	if args.End != nil {
		end = *args.End
	}
	return a.change(args.Path, true, func(f *file) (splice, error) {
		if args.Start == 0 && end == -1 {
			return splice{to: len(f.text), text: args.Content}, nil
		}
		if lines := countLines(f.text); end == -1 || end > lines {
			end = max(lines, args.Start)
		}
		return replaceLines(f, args.Start, end, args.Content)
	})
}

func invalid(format string, args ...any) error {
	return core.Errorf(core.ErrInvalidArguments, format, args...)
}
