package policy

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/ohfw/ohfw/core"
)

const (
	maxDepth = 16
	maxWork  = 512 << 10
)

// enter reports whether the limits leave room for more work. If so, the caller must leave.
func (j *judge) enter(work int) bool {
	if j.spent += work; j.spent > maxWork || j.depth == maxDepth {
		j.unsure("the command is too long or too deeply nested to check")
		return false
	}
	j.depth++
	return true
}

func (j *judge) leave() { j.depth-- }

// hooks are variables whose value a shell or the loader runs.
var hooks = []string{"BASH_ENV", "ENV", "PROMPT_COMMAND", "PS0", "PS1", "PS2", "PS4", "BASH_CMDS", "BASH_ALIASES", "LD_PRELOAD"}

func (j *judge) assign(name string) {
	if slices.Contains(hooks, name) {
		j.unsure("setting %s can run other code", name)
	}
}

// script judges every command in bash source, whether or not it would be reached.
func (j *judge) script(source string) {
	if !j.enter(len(source)) {
		return
	}
	defer j.leave()
	file, err := syntax.NewParser().Parse(strings.NewReader(source), "")
	if err != nil {
		j.unsure("the command cannot be parsed: %.200v", err)
		return
	}
	for node := range syntax.Preorder(file) {
		switch node := node.(type) {
		case *syntax.Stmt:
			j.statement(node)
		case *syntax.Assign:
			if node.Name != nil {
				j.assign(node.Name.Value)
			}
		case *syntax.FuncDecl:
			if node.Name != nil && callsItself(node) {
				j.unsure("the function %.40s calls itself", node.Name.Value)
			}
		}
	}
}

func callsItself(f *syntax.FuncDecl) bool {
	for node := range syntax.Preorder(f.Body) {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 && call.Args[0].Lit() == f.Name.Value {
			return true
		}
	}
	return false
}

func (j *judge) statement(stmt *syntax.Stmt) {
	var stdin *word // if the statement spells it out
	for _, r := range stmt.Redirs {
		target := resolve(r.Word)
		var input *word
		switch r.Op {
		case syntax.WordHdoc:
			input = &target
		case syntax.Hdoc, syntax.DashHdoc:
			input = hereDocument(r)
		case syntax.RdrIn, syntax.DplIn:
		default:
			descriptor := r.Op == syntax.DplOut && strings.Trim(target.text, "0123456789-") == ""
			if !descriptor && !slices.Contains([]string{"/dev/null", "/dev/stdout", "/dev/stderr"}, target.text) {
				j.apply([]word{{text: ">"}, target})
			}
		}
		if r.N == nil && strings.HasPrefix(r.Op.String(), "<") || r.N != nil && r.N.Value == "0" {
			stdin = input
		}
	}
	if call, ok := stmt.Cmd.(*syntax.CallExpr); ok {
		words := make([]word, len(call.Args))
		for i, arg := range call.Args {
			words[i] = resolve(arg)
		}
		j.command(words, stdin)
	}
}

func hereDocument(r *syntax.Redirect) *word {
	switch {
	case r.Hdoc == nil:
		return &word{}
	case r.Word.Lit() == "" || strings.Contains(r.Word.Lit(), `\`): // A quoted delimiter keeps the text as it is.
		return &word{text: r.Hdoc.Lit()}
	}
	var w word
	var text strings.Builder
	w.add(&text, r.Hdoc.Parts, true)
	w.text, w.unknown = text.String(), w.unknown || strings.Contains(r.Hdoc.Lit(), `\"`)
	return &w
}

// command judges one command, and those that it would run in turn.
func (j *judge) command(words []word, stdin *word) {
	if len(words) == 0 || !j.enter(len(words)) {
		return
	}
	defer j.leave()
	if words[0].unknown || words[0].glob {
		j.unsure("the program in `%.120s` is not known until it runs", show(words))
		if j.otherwise == core.Deny {
			j.note(core.Deny, "`%.120s` matches no rule", show(words))
		}
		return
	}
	allowed := j.apply(words)
	name, args := words[0].program(), words[1:]
	if w, ok := wrappers[name]; ok {
		j.unwrap(name, w, args, stdin)
		return
	}
	switch strings.TrimRight(name, "0123456789.") {
	case "bash", "sh", "dash", "zsh", "ksh", "ash", "fish":
		j.shell(name, args, stdin)
	case "source", "":
		j.scriptFile(name, args, stdin)
	case "eval":
		j.code(name, args...)
	case "trap":
		if args = slices.DeleteFunc(slices.Clone(args), word.isOption); len(args) > 1 {
			j.code(name, args[0])
		}
	case "alias":
		for _, arg := range args {
			if _, value, ok := strings.Cut(arg.text, "="); ok || arg.unknown {
				j.code(name, word{text: value + ` "$@"`, unknown: arg.unknown})
			}
		}
	case "find":
		j.find(args)
	case "python", "perl", "ruby", "node", "php":
		if !allowed && readsProgram(args) {
			j.unsure("%s reads a program from its input", name)
		}
	}
}

// code judges words that a shell would join and run.
func (j *judge) code(runner string, words ...word) {
	texts := make([]string, len(words))
	for i, w := range words {
		if texts[i] = w.text; w.unknown || w.glob {
			j.unsure("the code that %s would run is not known until then", runner)
		}
	}
	j.script(strings.Join(texts, " "))
}

func (j *judge) shell(name string, args []word, stdin *word) {
	inline, piped := false, false
	for len(args) > 0 && !args[0].unknown && (args[0].isOption() || strings.HasPrefix(args[0].text, "+")) {
		option := args[0].text
		if args = args[1:]; option == "--version" || option == "--help" {
			return
		} else if option == "--rcfile" || option == "--init-file" {
			j.unsure("%s %s runs other code", name, option)
		} else if !strings.HasPrefix(option, "--") {
			inline, piped = inline || strings.Contains(option, "c"), piped || strings.Contains(option, "s")
			args = args[min(len(args), strings.Count(strings.ToLower(option), "o")):]
		}
	}
	switch {
	case inline && len(args) > 0:
		j.code(name, args[0])
	case piped:
		j.scriptFile(name, nil, stdin)
	default:
		j.scriptFile(name, args, stdin)
	}
}

// readsProgram reports whether an interpreter's arguments name no program.
func readsProgram(args []word) bool {
	for _, arg := range args {
		if listed("--version -V -v --help -h --test", arg.text) && len(args) == 1 {
			return false
		} else if !arg.isOption() {
			return isStream(arg)
		}
	}
	return true
}

func isStream(w word) bool {
	return w.text == "-" || strings.HasPrefix(w.clean(), "/dev/") || strings.HasPrefix(w.clean(), "/proc/")
}

// scriptFile judges a shell that reads its first argument, or else its input. A
// script with a name counts as a program like any other.
func (j *judge) scriptFile(name string, args []word, stdin *word) {
	if len(args) > 0 && args[0].text == "--" {
		args = args[1:]
	}
	switch {
	case len(args) > 0 && (args[0].unknown || args[0].glob):
		j.unsure("the script that %s would run is not known until then", name)
	case len(args) > 0 && !isStream(args[0]):
	case stdin != nil && (len(args) == 0 || args[0].text == "-" || args[0].text == "/dev/stdin"):
		j.code(name, *stdin)
	default:
		j.unsure("%s reads commands from its input", name)
	}
}

func (j *judge) find(args []word) {
	for i := 0; i < len(args); i++ {
		if !slices.Contains([]string{"-exec", "-execdir", "-ok", "-okdir"}, args[i].text) {
			continue
		}
		start := i + 1
		for i++; i < len(args) && args[i].text != ";" && (args[i].text != "+" || args[i-1].text != "{}"); {
			i++
		}
		j.command(withPlaceholder(args[start:i], "{}"), nil)
	}
}

// withPlaceholder returns words in which those that hold the placeholder are unknown.
func withPlaceholder(words []word, placeholder string) []word {
	words = slices.Clone(words)
	for i := range words {
		words[i].unknown = words[i].unknown || strings.Contains(words[i].text, placeholder)
	}
	return words
}
