package policy

import (
	"slices"
	"strings"
)

// wrapper is a program that runs its remaining arguments as a command.
type wrapper struct {
	flags    string // its options without a value
	valued   string // those with one
	code     string // those whose value is shell code
	operands int    // how many come before the command
}

var wrappers = map[string]wrapper{
	"sudo": {
		flags:  "-A -b -E -H -i -k -n -P -S -s --preserve-env --login --shell --non-interactive --set-home --stdin",
		valued: "-u -g -C -D -p -T --user --group --chdir --prompt",
	},
	"doas":    {flags: "-n -s", valued: "-u"},
	"su":      {flags: "- -l -m -p --login", valued: "-s -g", code: "-c --command", operands: 1},
	"env":     {flags: "- -i -0 -v --ignore-environment --null", valued: "-u -C --unset --chdir", code: "-S --split-string"},
	"xargs":   {flags: "-0 -r -t -p -x -o --null --no-run-if-empty --verbose", valued: "-I -a -d -E -L -n -P -s --arg-file --delimiter --max-args --max-procs"},
	"command": {flags: "-p -v -V"},
	"builtin": {},
	"busybox": {},
	"exec":    {flags: "-c -l", valued: "-a"},
	"nohup":   {},
	"nice":    {flags: "-0 -1 -2 -3 -4 -5 -6 -7 -8 -9", valued: "-n --adjustment"},
	"ionice":  {flags: "-t", valued: "-c -n --class --classdata"},
	"time":    {flags: "-p -v -a -q --verbose", valued: "-f -o --format --output"},
	"timeout": {flags: "-v --foreground --preserve-status --verbose", valued: "-k -s --kill-after --signal", operands: 1},
	"stdbuf":  {valued: "-i -o -e --input --output --error"},
	"setsid":  {flags: "-c -f -w --fork --wait"},
	"taskset": {flags: "-a -c --cpu-list", operands: 1},
	"chroot":  {valued: "--userspec --groups", operands: 1},
	"flock":   {flags: "-s -x -e -n -o -u --shared --exclusive --nonblock", valued: "-w -E --timeout", code: "-c --command", operands: 1},
	"strace":  {flags: "-f -c -t -T -y -q", valued: "-e -o -s"},
	"watch":   {flags: "-d -t -b -e -g -c", valued: "-n --interval"},
}

func listed(list, option string) bool { return slices.Contains(strings.Fields(list), option) }

// unwrap judges the command that a wrapper would run.
func (j *judge) unwrap(name string, w wrapper, args []word, stdin *word) {
	given, operands, ended := map[string]word{}, w.operands, false
	for ; len(args) > 0; args = args[1:] {
		arg := args[0]
		variable, _, assigns := strings.Cut(arg.text, "=")
		if arg.splits {
			break
		} else if arg.text == "--" && !ended {
			ended = true
		} else if !ended && (arg.isOption() || listed(w.flags, arg.text)) {
			var known bool
			if args, known = w.option(args, given); !known {
				j.unsure("what `%s %.40s` would run cannot be told", name, arg.text)
				return
			}
		} else if assigns && (name == "env" || name == "sudo") && !strings.Contains(variable, "…") {
			j.assign(variable)
		} else if operands--; operands < 0 {
			break
		}
	}
	has := func(options string) bool {
		return slices.ContainsFunc(strings.Fields(options), func(option string) bool { _, ok := given[option]; return ok })
	}
	for option := range strings.FieldsSeq(w.code) {
		if code, ok := given[option]; ok {
			j.code(name, append([]word{code}, args...)...)
			return
		}
	}
	switch {
	case name == "command" && has("-v -V"): // It only looks the name up.
	case name == "watch":
		j.code(name, args...)
	case name == "xargs" && has("-I"):
		if given["-I"].unknown {
			j.unsure("what `xargs -I` would replace is not known until then")
		}
		j.command(withPlaceholder(args, given["-I"].text), nil)
	case name == "xargs" && len(args) > 0:
		j.command(append(slices.Clone(args), anyWords), nil)
	case len(args) == 0 && (name == "su" || name == "chroot" || (name == "sudo" || name == "doas") && has("-i -s --login --shell")):
		j.scriptFile(name, nil, stdin)
	default:
		j.command(args, stdin)
	}
}

// option adds the options in args[0] to given. It returns args from the last word that it used.
func (w wrapper) option(args []word, given map[string]word) (rest []word, known bool) {
	arg := args[0]
	take := func(option, attached string, isAttached bool) ([]word, bool) {
		if isAttached {
			given[option] = word{text: attached, unknown: arg.unknown}
			return args, !arg.splits
		}
		if len(args) < 2 {
			return args, false
		}
		given[option] = args[1]
		return args[1:], !args[1].splits
	}
	valued := w.valued + " " + w.code
	if option, value, attached := strings.Cut(arg.text, "="); strings.HasPrefix(option, "--") || option == "-" {
		if listed(valued, option) {
			return take(option, value, attached)
		}
		given[option] = word{}
		return args, listed(w.flags+" --help --version", option)
	}
	for i := 1; i < len(arg.text); i++ {
		option := "-" + arg.text[i:i+1]
		if listed(valued, option) {
			return take(option, arg.text[i+1:], i+1 < len(arg.text))
		} else if !listed(w.flags, option) {
			return args, false
		}
		given[option] = word{}
	}
	return args, true
}
