// Package policy is a guard that parses shell commands, and denies them or asks
// the user by rules. It asks about whatever it cannot parse or resolve.
package policy

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Settings is the table [plugins.wasm-policy]. The first rule that matches decides,
// in this order: Deny, the default denials, Ask, Allow, the default questions.
type Settings struct {
	Deny  []string `json:"deny"`
	Ask   []string `json:"ask"`
	Allow []string `json:"allow"`
	// Defaults is false to drop the default rules.
	Defaults bool `json:"defaults"`
	// Otherwise decides a command that no rule matches.
	Otherwise core.Decision `json:"otherwise"`
}

const (
	recursive = "-r|-R|--recursive"
	vital     = "/|~|/bin|/boot|/dev|/etc|/home|/lib|/lib64|/opt|/root|/sbin|/usr|/var|/Users|/System"
	outside   = "/*|~*|..|../*"
	disks     = "/dev/sd*|/dev/hd*|/dev/vd*|/dev/xvd*|/dev/nvme*|/dev/mmcblk*|/dev/disk*"
)

var (
	defaultDeny = []string{
		"rm|chmod|chown|chgrp " + recursive + " " + vital,
		"mkfs|mkfs.*|mkswap|wipefs|fdisk|sfdisk|parted",
		"shutdown|reboot|halt|poweroff",
		"dd " + strings.ReplaceAll(disks, "/dev/", "of=/dev/"),
		">|tee|shred " + disks,
	}
	defaultAsk = []string{
		"sudo|doas|su|pkexec",
		"rm " + recursive + " .|.git|" + outside,
		"chmod|chown|chgrp " + recursive + " " + outside,
		"find -delete " + outside,
		"git push", "git reset --hard", "git clean -f|--force",
		"ssh|scp|sftp|nc|ncat|socat|crontab|systemctl|mount|umount|shred",
		"npm|pnpm|yarn|cargo publish", "twine upload", "gem|docker push", "kubectl delete|apply", "terraform apply|destroy",
		">|tee /etc/*|~/.*",
		// These run code that is not shell, or change what a name runs.
		"python|python[0-9]* -c", "perl|ruby -e|-E", "node -e|-p|--eval|--print", "php -r",
		"hash -p", "enable -f", "parallel|script",
	}
)

// Plugin returns the plugin.
func Plugin() sdk.Plugin {
	return sdk.Plugin{
		Name:   "wasm-policy",
		Guards: []sdk.Guard{{Name: "policy", Kinds: []string{core.KindRun, core.KindRunIPython}, Func: guard}},
	}
}

func guard(_ context.Context, call *sdk.Call) (sdk.Verdict, error) {
	j, err := newJudge(call.Host)
	if err != nil {
		return sdk.Verdict{}, fmt.Errorf("[plugins.wasm-policy]: %w", err)
	}
	if call.Kind == core.KindRunIPython {
		j.command([]word{{text: "python"}, {text: "-c"}, {text: "CELL"}}, nil)
		return j.verdict(), nil
	}
	var args core.RunArgs
	if err := call.Args.Decode(&args); err != nil {
		return sdk.Verdict{}, err
	}
	if args.IsInput {
		j.input(args.Command)
	} else {
		j.script(args.Command)
	}
	return j.verdict(), nil
}

// input judges what is typed to a running program, which may be a shell.
func (j *judge) input(text string) {
	key := strings.TrimSpace(text)
	switch {
	case slices.Contains([]string{"C-c", "C-d", "C-z", `C-\`}, key):
	case len(key) == 3 && strings.HasPrefix(key, "C-"), strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }):
		j.unsure("the input has keys that may edit or recall a command")
	case strings.HasSuffix(key, `\`):
		j.unsure("the input ends in the middle of a line")
	case strings.HasPrefix(key, "!"), strings.HasPrefix(key, "^"), strings.Contains(key, "!!"):
		j.unsure("the input may recall an earlier command")
	default:
		j.script(text)
	}
}

func newJudge(host sdk.Host) (*judge, error) {
	var table json.RawMessage
	if err := host.Settings(&table); err != nil {
		return nil, err
	}
	s := Settings{Defaults: true, Otherwise: core.Allow}
	decoder := json.NewDecoder(bytes.NewReader(table))
	decoder.DisallowUnknownFields() // A misspelt "deny" must not allow.
	if err := decoder.Decode(&s); err != nil {
		return nil, fmt.Errorf("%w; it has the lists deny, ask and allow, and defaults and otherwise", err)
	}
	j := &judge{otherwise: core.Decision(strings.ToLower(string(s.Otherwise)))}
	if !slices.Contains([]core.Decision{core.Allow, core.Ask, core.Deny}, j.otherwise) {
		return nil, fmt.Errorf(`otherwise is "allow", "ask" or "deny", not %q`, s.Otherwise)
	}
	var deny, ask []string
	if s.Defaults {
		deny, ask = defaultDeny, defaultAsk
	}
	for _, list := range []struct {
		decision core.Decision
		rules    []string
	}{{core.Deny, s.Deny}, {core.Deny, deny}, {core.Ask, s.Ask}, {core.Allow, s.Allow}, {core.Ask, ask}} {
		for _, text := range list.rules {
			r, err := parseRule(text, list.decision)
			if err != nil {
				return nil, err
			}
			j.rules = append(j.rules, r)
		}
	}
	return j, nil
}

// judge collects the findings about one action.
type judge struct {
	rules     []rule
	otherwise core.Decision

	depth         int // of wrappers and scripts within scripts
	spent         int // bytes parsed and words judged
	denied, asked []string
}

// note records a finding. Only the first few of each kind are kept.
func (j *judge) note(decision core.Decision, format string, args ...any) {
	list := &j.asked
	if decision == core.Deny {
		list = &j.denied
	}
	if reason := fmt.Sprintf(format, args...); decision != core.Allow && len(*list) < 5 && !slices.Contains(*list, reason) {
		*list = append(*list, reason)
	}
}

func (j *judge) unsure(format string, args ...any) { j.note(core.Ask, format, args...) }

func (j *judge) verdict() sdk.Verdict {
	switch {
	case len(j.denied) > 0:
		return sdk.Verdict{Decision: core.Deny, Reason: strings.Join(j.denied, "; ")}
	case len(j.asked) > 0:
		return sdk.Verdict{Decision: core.Ask, Reason: strings.Join(j.asked, "; ")}
	}
	return sdk.Verdict{Decision: core.Allow}
}

// apply lets the first rule that matches decide, and reports whether that allows
// the command by name. A rule that only may match makes it ask.
func (j *judge) apply(words []word) (allowed bool) {
	var doubt string
	decision, why := j.otherwise, "matches no rule"
	for _, r := range j.rules {
		if found := r.match(words); found == maybe {
			doubt = r.text
		} else if found == yes {
			decision, why, allowed = r.decision, fmt.Sprintf("matches the rule %q", r.text), r.decision == core.Allow
			break
		}
	}
	j.note(decision, "`%.120s` %s", show(words), why)
	if doubt != "" && decision == core.Allow {
		j.unsure("`%.120s` may match the rule %q, once it is expanded", show(words), doubt)
	}
	return allowed
}
