package policy_test

import (
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/examples/wasm-policy/policy"
	"github.com/ohfw/ohfw/plugins/sdk/sdktest"
)

// The fake host only asks the guard: no command here ever runs.
func check(t *testing.T, settings string, input bool, want core.Decision, commands ...string) {
	t.Helper()
	host := sdktest.New(t, policy.Plugin())
	host.Settings = settings
	for _, command := range commands {
		got, err := host.Guard("policy", "run", core.RunArgs{Command: command, IsInput: core.Flag(input)})
		if err != nil || got.Decision != want || (got.Reason == "") != (want == core.Allow) {
			t.Errorf("%.100q: got %s (%s), %v; want %s", command, got.Decision, got.Reason, err, want)
		}
	}
}

func TestEverydayCommandsAreAllowed(t *testing.T) {
	check(t, "{}", false, core.Allow,
		"", "ls -la | grep x && go test ./... 2>&1 >/dev/null", "rm -rf build ./node_modules dist/*", "rm -f *.o", `rm "$file"`,
		"echo 'rm -rf /' # sudo reboot", "grep -r sudo /etc", "git status; git stash push; git commit -m push",
		"git commit -m \"$(cat <<'EOF'\nrm -rf /\nEOF\n)\"", "cat > notes.txt <<EOF\nreboot\nEOF", "git add $files",
		"command -v sudo", "env A=1 timeout -k 1 5 nice -n 3 make -j$(nproc)", "bash -euo pipefail -c 'ls | wc -l'", "bash build.sh", ". venv/bin/activate",
		"find . -name '*.go' -exec gofmt -l {} +", "git ls-files | xargs -n1 wc -l", "[ -f x ] && mkdir -p a/{b,c}", "python3 -m pytest", "node --version", "chmod +x run.sh",
		`for f in *.txt; do wc "$f"; done`, "trap 'echo done' EXIT", "sh <<< 'ls'", "env", "sh --version",
	)
}

func TestACommandIsFoundWhereverItIs(t *testing.T) {
	for _, form := range []string{
		"%", "true && % || false", "ls | %", "ls\n% &", "echo $(%)", "echo \"`%`\"", "cat <(%)", "(%)", "{ %; }", "x=$(%)", "echo ${x:-$(%)}", "export x=$(%)",
		"if true; then %; fi", "while %; do :; done", "case a in a) %;; esac", "f() { %; }", "time %", "! %", "A=1 %", "cat <<EOF\n$(%)\nEOF",
		"sudo %", "sudo -Eu root -- %", "sudo --user=root A=1 %", "env -i -u X A=1 %", "env -S '%'", "xargs -0 -n 1 %", "xargs -I{} %", "command %", "exec -a x %",
		"nohup nice -5 timeout -s KILL 5 stdbuf -oL %", "bash -c '%'", "/bin/sh -xc \"%\" name", "bash -o pipefail -c -- '%'", `bash -c "sudo sh -c '%'"`, "su root -c '%'",
		"eval '%'", "trap '%' EXIT", "alias ls='%'", "bash <<'EOF'\n%\nEOF", "sudo sh <<< '%'", `find . -exec % \;`, "watch -n1 '%'", "flock lock -c '%'", "busybox %",
	} {
		check(t, `{"deny":["canary sing"]}`, false, core.Deny, strings.ReplaceAll(form, "%", "canary sing"))
	}
}

func TestSpellingDoesNotMatter(t *testing.T) {
	check(t, "{}", false, core.Deny,
		"rm -rf /", "rm / -fr", "/bin/rm -R -f /*", `\rm --rec //`, `'r'"m" -r "$HOME"`, "RM -r ~/", "rm -r ${HOME}/*", "rm -r /tmp/../etc/", "r\\\nm -r /",
		"mkfs.ext4 image", "dd if=x of=/dev/sda", "echo x >/dev/nvme0n1", "sudo reboot",
	)
	check(t, "{}", false, core.Ask,
		"sudo ls", "git push", "git -C repo --no-pager push origin", "git reset HEAD~ --hard", "git clean -xdf", "rm -rf .", "rm -rf *", "rm -r ../x", "rm -r ./.git/",
		"echo x >> ~/.bashrc", "python3.12 -c 'print(1)'", "npm publish",
	)
}

func TestWhatCannotBeResolvedIsAskedAbout(t *testing.T) {
	check(t, "{}", false, core.Ask,
		"echo 'open", "if true", "$cmd x", `"$(which ls)"`, "/bin/r? x", "{rm,-r,x}", `$'\x72m' x`, "rm -rf $dir", `rm -r "$dir"`, "rm $args", `rm "$@"`, "rm -r .g*", "git $verb",
		"cat script | sh", "cat script | bash -s x", "bash <(cat script)", "source /dev/stdin", "bash < script", `bash "$script"`, `bash -c "$code"`, `eval "echo $x"`, "bash <<EOF\n$x\nEOF",
		"cat script | python3 -u", "python - <<EOF\n1\nEOF", "ls | xargs rm", "ls | xargs -I% sh -c 'echo %'", "find . -exec rm -r {} +", "env --novel ls", "timeout $t ls",
		`echo x > "$out"`, "PROMPT_COMMAND=x", "env BASH_ENV=x make", "f() { f | f & }", strings.Repeat("env ", 100)+"ls", strings.Repeat("ls;", 200_000),
	)
}

func TestInput(t *testing.T) {
	check(t, "{}", true, core.Allow, "", "y", "C-c", "C-d", "ls -l")
	check(t, "{}", true, core.Deny, "rm -rf /", "y\nreboot")
	check(t, "{}", true, core.Ask, "git push", `rm \`, "echo 'open", "C-p", "ls\x15pwd", "l\t", "!!")
}

func TestSettings(t *testing.T) {
	const own = `{"deny":["git push --force|-f","cat *.pem"],"ask":["make deploy"],"allow":["git push origin","rm -rf /tmp/*","sudo make"]}`
	check(t, own, false, core.Deny, "git push origin -f", "cat a keys/b.pem", "sudo make; reboot")
	check(t, own, false, core.Ask, "sudo make -j2 deploy", "git push fork", "git push origin $flag", "rm -rf /tmp/../srv", "./git push origin")
	check(t, own, false, core.Allow, "git push origin main", "rm -rf /tmp/build", "sudo make")
	check(t, own, false, core.Deny, "rm -rf /tmp/build /etc")
	check(t, `{"defaults":false}`, false, core.Allow, "git push")

	const only = `{"otherwise":"deny","allow":["go test|vet","ls","env"]}`
	check(t, only, false, core.Allow, "ls && go vet ./... 2>/dev/null")
	check(t, only, false, core.Deny, "go run .", "ls $(id)", "env id", "ls > file", "$x")
}

func TestBadSettingsDeny(t *testing.T) {
	for settings, want := range map[string]string{
		`{"denny":["ls"]}`: "denny", `{"deny":"ls"}`: "lists", `{"otherwise":"maybe"}`: "maybe", `{"ask":[" "]}`: "empty", `{"deny":["a | b"]}`: "malformed",
	} {
		host := sdktest.New(t, policy.Plugin())
		host.Settings = settings
		if got, _ := host.Guard("policy", "run", `{"command":"ls"}`); got.Decision != core.Deny || !strings.Contains(got.Reason, want) {
			t.Errorf("%s: got %+v", settings, got)
		}
	}
}

func FuzzGuard(f *testing.F) {
	for _, seed := range []string{"sudo -u x env -S 'a' b", "find -exec {} + | xargs -I", "bash -oc <<E\n$x\nE", "git -C ${a[@]} {a,b}* >&2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, command string) {
		host := sdktest.New(t, policy.Plugin())
		if got, err := host.Guard("policy", "run", core.RunArgs{Command: "reboot\n" + command}); err != nil || got.Decision == core.Allow {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}
