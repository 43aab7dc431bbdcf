package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Report says what holds for a process on this machine.
type Report struct {
	Confined   bool `json:"confined"`
	ABI        int  `json:"landlock_abi"` // 0 without a usable Landlock
	Namespaces bool `json:"namespaces"`
	// Remedy says why a confined process has no namespaces, and how to get them.
	Remedy      string   `json:"remedy,omitempty"`
	Summary     string   `json:"summary"`
	Enforced    []string `json:"enforced"`
	NotEnforced []string `json:"not_enforced"`
}

const unavailable = "no sandbox is available: it needs Linux 5.19 or later with Landlock enabled"

const allowNamespaces = "Allow unprivileged user namespaces. On Ubuntu, give ohfw an AppArmor profile with the rule userns; " +
	"elsewhere, set the sysctl user.max_user_namespaces above 0; " +
	"in a container, lift its seccomp profile and its masks on /proc. See docs/sandbox.md"

// Describe says what is and is not enforced for a process with these options.
func (s *Sandbox) Describe(o Options) Report {
	r := Report{Confined: s.Confines() && !o.Unconfined, ABI: s.abi}
	switch {
	case r.Confined:
		r.describeLayers(s.whyNoNamespaces())
	case s.config.Disabled:
		r.Summary = "unconfined: the sandbox is disabled"
	case o.Unconfined:
		r.Summary = "unconfined: the program is trusted"
	default:
		r.Summary = "unconfined: " + unavailable
	}
	add := func(holds bool, claim, why string) {
		switch {
		case holds:
			r.Enforced = append(r.Enforced, claim)
		case r.Confined:
			r.NotEnforced = append(r.NotEnforced, claim+" ("+why+")")
		default:
			r.NotEnforced = append(r.NotEnforced, claim)
		}
	}
	since := func(abi int, claim string) {
		add(r.Confined && s.abi >= abi, claim, fmt.Sprintf("needs Landlock ABI %d", abi))
	}
	own := "the workspace, its git folder, its temporary and cache folders and added paths"
	if o.Bare {
		own = "its temporary folder and granted paths"
	}
	add(true, "the environment holds only allow-listed variables", "")
	add(true, "its process group ends with the session and the host", "")
	add(runtime.GOOS == "linux", "descendants that leave the process group end too", "")
	since(2, "it writes only "+own)
	since(2, "it reads only those, system folders and toolchains")
	since(2, "the environment and memory of other processes are out of reach")
	since(2, "it cannot gain privileges")
	add(r.Confined && (canFilter || s.abi >= truncateABI), "other files cannot be truncated", fmt.Sprint("needs Landlock ABI ", truncateABI))
	add(r.Namespaces || r.Confined && s.abi >= 6, "other processes cannot be signalled", "needs namespaces or Landlock ABI 6")
	const sockets = "Unix sockets elsewhere, such as those of Docker, D-Bus and SSH agents, are out of reach"
	if s.hasUnixSockets(o) || !r.Confined {
		since(6, "abstract Unix sockets of other processes are out of reach")
		since(socketsABI, sockets)
	} else {
		since(2, sockets+", as it can make none but pairs")
	}
	switch network := s.networkFor(o, r.Namespaces); {
	case network == networkOpen || !r.Confined:
		add(false, "the network is cut", "it is allowed, loopback included")
	case network == networkProxied:
		add(true, "the network is closed, except for the hosts that you allow", "")
	case network == networkAsked && canFilter:
		add(true, "the network is closed until you allow all of it", "")
		add(false, "hosts can be allowed one by one", needsNamespaces)
	case canFilter:
		since(2, "the network is cut")
	default:
		since(4, "TCP is cut")
		since(10, "UDP is cut")
	}
	refusesAttributes := r.Confined && canFilter && !needsAttributes(o)
	add(r.Namespaces || refusesAttributes, "other files' owners, modes and times cannot be changed", needsNamespaces)
	add(r.Namespaces, "other processes and their command lines cannot be seen", needsNamespaces)
	add(r.Namespaces, "it has a /tmp and terminals of its own", needsNamespaces)
	if !o.Bare {
		add(r.Namespaces, "git's hooks and config are read-only", needsNamespaces+"; changes are reported")
		add(r.Confined && s.config.MaxMemory > 0, "the memory of each process is limited", "set [sandbox] max_memory")
	}
	counted := os.Getuid() != 0 || r.Namespaces && hasPrivatePidMax()
	add(r.Confined && counted, "the number of its processes is limited", "for root, this needs namespaces and Linux 6.14")
	add(false, "CPU and disk use are limited", "that needs rights which a user does not have")
	return r
}

const needsNamespaces = "needs namespaces"

func (r *Report) describeLayers(refusal error) {
	r.Namespaces = refusal == nil
	if r.Namespaces {
		r.Summary = fmt.Sprintf("confined by namespaces and Landlock (ABI %d)", r.ABI)
		return
	}
	r.Summary = fmt.Sprintf("confined by Landlock (ABI %d) alone, without namespaces", r.ABI)
	r.Remedy = fmt.Sprintf("this machine refuses namespaces (%v). %s", refusal, allowNamespaces)
	if errors.Is(refusal, errTurnedOff) {
		r.Remedy = "to use namespaces, remove [sandbox] namespaces = false"
	}
}

// Explain returns remarks on what the sandbox may have had to do with the failure of a session's program,
// judging by its output. It is "" if there are no signs of that.
func (s *Sandbox) Explain(session, output string) string {
	if !s.Confines() {
		return ""
	}
	output = strings.ToLower(output)
	mentions := func(signs ...string) bool {
		return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(output, sign) })
	}
	var remarks []string
	if mentions("permission denied", "read-only file system") {
		remarks = append(remarks, "[Commands are sandboxed: they can write to the workspace and to $TMPDIR, but not to system folders. "+
			"Most other files are unreadable. The user can add paths under [sandbox].]")
	}
	if mentions("permission denied") && !s.hasUnixSockets(Options{}) {
		remarks = append(remarks, "[On this kernel they cannot make Unix sockets either, unless the user sets [sandbox] unix_sockets. "+
			"TCP on loopback is an alternative.]")
	}
	if mentions("read-only file system", "resource busy") && mentions(s.pinnedNames(session)...) {
		remarks = append(remarks, "[Git's hooks and config are read-only too, and their folders cannot be moved or removed, "+
			"because git would obey them outside the sandbox. The command may have done the rest of its work, so check with `git status`. "+
			"Use `git -c NAME=VALUE` for one command, or ask the user to make the change.]")
	}
	if s.Asks() && mentions("network is unreachable", "could not resolve host", "name resolution", "eai_again") && s.whyNoNamespaces() == nil {
		remarks = append(remarks, "[The sandbox reaches other machines only through the proxy in $HTTPS_PROXY. "+
			"For a program that cannot use it, the user can pass --network.]")
	}
	if mentions("fork: ", "cannot fork", "can't fork", "can't start new thread") {
		remarks = append(remarks, "[A session's processes are limited, by [sandbox] max_processes and by the user's own limit.]")
	}
	if s.config.MaxMemory > 0 && mentions("out of memory", "cannot allocate", "memory exhausted", "memoryerror") {
		remarks = append(remarks, "[The memory of each process is limited by [sandbox] max_memory.]")
	}
	return strings.Join(remarks, "\n")
}

// Guard returns the guard "sandbox". Where no sandbox is available and it was not
// disabled on purpose, it asks the user to approve each run and run_ipython
// action. Otherwise it allows them.
func (s *Sandbox) Guard() sdk.Guard {
	kinds := []string{core.KindRun, core.KindRunIPython}
	verdict := sdk.Verdict{Decision: core.Allow}
	if !s.Available() && !s.config.Disabled {
		verdict = sdk.Verdict{Decision: core.Ask, Reason: "this would run unconfined, because " + unavailable + "; --no-sandbox stops asking"}
	}
	return sdk.Guard{Name: "sandbox", Kinds: kinds, Func: func(context.Context, *sdk.Call) (sdk.Verdict, error) { return verdict, nil }}
}
