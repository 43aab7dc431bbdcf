package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// BenchmarkShell starts a new session's bash and ends it. For namespaces, it also
// reports the memory that the session's helper has to itself.
func BenchmarkShell(b *testing.B) {
	for _, l := range []layer{landlockAlone, withNamespaces} {
		b.Run(string(l), func(b *testing.B) {
			s, o := New(Config{NoNamespaces: l == landlockAlone}), Options{Session: "s", Workspace: b.TempDir()}
			defer s.Close()
			for b.Loop() {
				if _, err := run(s, o, exec.Command("bash", "-c", "true")); err != nil {
					b.Fatal(err)
				}
				s.EndSession("s")
			}
			p, err := s.Start(exec.Command("sleep", "600"), o)
			if err != nil {
				b.Fatal(err)
			}
			if tenant, ok := p.program.(*tenant); ok {
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", tenant.cell.helper.Process.Pid))
				_, rest, _ := strings.Cut(string(status), "RssAnon:")
				var kib float64
				_, _ = fmt.Sscan(rest, &kib)
				b.ReportMetric(kib, "helper-KiB")
			}
			p.Kill()
			_ = p.Wait()
		})
	}
}
