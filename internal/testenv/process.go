package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Namespace is a shell word for the PID namespace in which it is expanded.
const Namespace = "$(readlink /proc/self/ns/pid)"

// HostPid takes a process's id as a sandboxed program knows it, then a space, and then the
// target of that program's /proc/self/ns/pid. It returns the id by which the test knows the
// process, or 0 if it has ended. The id alone would name some other process here.
func HostPid(idAndNamespace string) int {
	var id, namespace string
	_, _ = fmt.Sscan(idAndNamespace, &id, &namespace)
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if target, err := os.Readlink(dir + "/ns/pid"); err != nil || target != namespace {
			continue
		}
		status, _ := os.ReadFile(dir + "/status")
		_, rest, _ := strings.Cut(string(status), "NSpid:")
		ids, _, _ := strings.Cut(rest, "\n")
		if strings.HasSuffix(ids, "\t"+id) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			return pid
		}
	}
	return 0
}

// Ended reports whether a process of [HostPid] is gone, or only waits to be reaped.
func Ended(pid int) bool {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return err != nil || strings.Contains(string(stat), ") Z ")
}

// Namespaces ends the test, as [Missing] does, on a machine that refuses the sandbox's namespaces.
func Namespaces(t testing.TB) {
	t.Helper()
	if exec.Command("unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "true").Run() != nil {
		Missing(t, "the machine refuses user namespaces")
	}
}
