package sandbox

import (
	"context"
	"fmt"
	"runtime"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// Report says what holds for a process on this machine.
type Report struct {
	Confined    bool     `json:"confined"`
	ABI         int      `json:"landlock_abi"` // 0 without a usable Landlock
	Summary     string   `json:"summary"`
	Enforced    []string `json:"enforced"`
	NotEnforced []string `json:"not_enforced"`
}

const unavailable = "no sandbox is available: it needs Linux 5.19 or later with Landlock enabled"

// Describe says what is and is not enforced for a process with these options.
func (s *Sandbox) Describe(o Options) Report {
	r := Report{Confined: s.Confines() && !o.Unconfined, ABI: s.abi}
	switch {
	case r.Confined:
		r.Summary = fmt.Sprintf("confined by Landlock (ABI %d)", s.abi)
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
	own := "the workspace, its git folder, its temporary and cache folders, /dev/shm and added paths"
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
	since(6, "other processes cannot be signalled")
	const sockets = "Unix sockets elsewhere, such as those of Docker, D-Bus and SSH agents, are out of reach"
	if s.hasUnixSockets(o) || !r.Confined {
		since(6, "abstract Unix sockets of other processes are out of reach")
		since(socketsABI, sockets)
	} else {
		since(2, sockets+", as it can make none but pairs")
	}
	switch {
	case s.hasNetwork(o):
		add(false, "the network is cut", "it is allowed, loopback included")
	case canFilter:
		since(2, "the network is cut")
	default:
		since(4, "TCP is cut")
		since(10, "UDP is cut")
	}
	add(false, "other files' sizes, times and modes cannot be seen or changed", "Landlock does not cover them")
	add(false, "CPU, memory and disk use are limited", "Landlock does not cover them")
	return r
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
