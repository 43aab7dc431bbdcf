package sandbox

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
)

// TestMain lets the test binary play a host, and a program that tries one system call.
func TestMain(m *testing.M) {
	switch role := strings.Fields(os.Getenv("OHFW_TEST_ROLE")); {
	case len(role) == 0:
		os.Exit(m.Run())
	case role[0] == "host":
		cmd := exec.Command("bash", "-c", family)
		cmd.Stdout = os.Stdout
		p, err := New(Config{Disabled: role[1] == "disabled", NoNamespaces: role[1] == "landlock"}).Start(cmd, Options{Session: "s", Workspace: "."})
		if err == nil {
			err = p.Wait()
		}
		fmt.Println(err)
	case role[0] == "fork":
		hostAForkLoop(role[1] == "landlock")
	case role[0] == "serve":
		fmt.Println(http.ListenAndServe(role[1], http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "inside") })))
	case role[0] == "xattr":
		fmt.Print(syscall.Setxattr(role[1], "user.mark", []byte("x"), 0) == nil)
	case role[0] == "truncate":
		fmt.Print(os.Truncate(role[1], 0) == nil)
	case role[0] == "open":
		flags, _ := strconv.Atoi(role[2])
		_, err := syscall.Open(role[1], flags, 0)
		fmt.Print(err == nil)
	case role[0] == "pair":
		kind, _ := strconv.Atoi(role[1])
		_, err := syscall.Socketpair(syscall.AF_UNIX, kind|syscall.SOCK_CLOEXEC, 0)
		fmt.Print(err == nil)
	default:
		conn, err := net.Dial(role[0], role[1])
		if err == nil {
			_, err = conn.Write([]byte("x"))
		}
		fmt.Print(err == nil)
	}
}

func newBox(t *testing.T, config Config) *Sandbox {
	t.Helper()
	s := New(config)
	if !s.Available() {
		testenv.Missing(t, "the kernel has no Landlock")
	}
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// layer is a way to confine processes.
type layer string

const (
	withNamespaces layer = "namespaces"
	landlockAlone  layer = "landlock"
)

func inBothLayers(t *testing.T, test func(*testing.T, layer)) {
	for _, l := range []layer{withNamespaces, landlockAlone} {
		t.Run(string(l), func(t *testing.T) { test(t, l) })
	}
}

// box returns a sandbox that sees the real /tmp, so that the test's files are not simply absent.
func (l layer) box(t *testing.T, config Config) *Sandbox {
	t.Helper()
	config.NoNamespaces = l == landlockAlone
	s := newBox(t, config)
	if err := s.whyNoNamespaces(); l == withNamespaces && err != nil {
		testenv.Missing(t, "the machine refuses namespaces: "+err.Error())
	}
	s.shared = nil
	return s
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for begun := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(begun) > time.Minute {
			t.Fatal("gave up waiting until", what)
		}
	}
}

// background starts a script, and returns the first line that it prints. say sends it a line, and returns its next one.
func background(t *testing.T, s *Sandbox, o Options, script string) (first string, say func(string) string) {
	t.Helper()
	stdin, in, err := os.Pipe()
	must(t, err)
	out, stdout, err := os.Pipe()
	must(t, err)
	cmd := exec.Command("bash", "-c", script)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stdout
	p, err := s.Start(cmd, o)
	must(t, errors.Join(err, stdin.Close(), stdout.Close()))
	go func() { _ = p.Wait() }()
	t.Cleanup(func() { _, _ = in.Close(), out.Close() })
	lines := bufio.NewReader(out)
	first, _ = lines.ReadString('\n')
	return first, func(text string) string {
		_, _ = fmt.Fprintln(in, text)
		line, _ := lines.ReadString('\n')
		return line
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	return dir
}

func run(s *Sandbox, o Options, cmd *exec.Cmd) (string, error) {
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	p, err := s.Start(cmd, o)
	if err == nil {
		err = p.Wait()
	}
	return out.String(), err
}

func works(t *testing.T, s *Sandbox, o Options, script string) string {
	t.Helper()
	out, err := run(s, o, exec.Command("sh", "-ec", script))
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

var refusal = regexp.MustCompile(`Permission denied|not permitted|Read-only file system|resource busy|cross-device`)

func refused(t *testing.T, s *Sandbox, o Options, scripts ...string) {
	t.Helper()
	for _, script := range scripts {
		out, err := run(s, o, exec.Command("sh", "-ec", "LC_ALL=C; export LC_ALL; "+script))
		if err == nil || !refusal.MatchString(out) {
			t.Errorf("%s was not refused: %v\n%.100s", script, err, out)
		}
	}
}

func TestFiles(t *testing.T) { inBothLayers(t, testFiles) }

func testFiles(t *testing.T, l layer) {
	home := put(t, t.TempDir(), map[string]string{
		".ssh/id": "canary", ".aws/credentials": "canary", ".npmrc": "registry = http://mirror.test/\n_authToken=canary\n", "notes": "canary",
		".git-credentials": "canary", ".cargo/credentials.toml": "canary", ".cargo/bin/tool": "#!/bin/sh\necho tool", ".cache/real": "",
	})
	t.Setenv("HOME", home)
	t.Setenv("NPM_CONFIG_REGISTRY", "")
	t.Setenv("PATH", os.Getenv("PATH")+":"+home+":"+home+"/.cargo/bin")
	shared := put(t, t.TempDir(), map[string]string{"read/f": "", "write/f": "", "read/ohfw/config.toml": "canary"})
	ohfw := shared + "/read/ohfw"
	s := l.box(t, Config{
		Read: []string{shared + "/read", "/no/such/folder"}, Write: []string{shared + "/write"},
		Protected: []string{ohfw}, CacheDir: ohfw + "/cache", SpillDir: ohfw + "/spill",
	})
	o := Options{Session: "one", Workspace: t.TempDir()}
	out := works(t, s, o, `mkdir -p a/b; echo x > a/f; mv a/f a/b; mv a/b "$TMPDIR"; mkdir ~/.cache; echo x > ~/.cache/poison; ls /etc >/dev/null
		cat `+shared+`/read/f; echo x > `+shared+`/write/f; tool; ~/.cargo/bin/tool; echo $NPM_CONFIG_REGISTRY`)
	if out != "tool\ntool\nhttp://mirror.test/\n" {
		t.Errorf("got %q", out)
	}
	for _, name := range []string{".ssh/id", ".aws/credentials", ".npmrc", "notes", ".git-credentials", ".cargo/credentials.toml"} {
		refused(t, s, o, "cat "+home+"/"+name)
	}
	refused(t, s, o, "cat "+ohfw+"/config.toml", "ls "+ohfw, "ls "+home, "echo > "+shared+"/read/f", "touch "+shared+"/new",
		"touch "+home+"/.cache/new", "touch ~/.cargo/bin/new", "ln -s "+home+"/notes link; cat link")

	places := strings.Fields(works(t, s, o, `echo $HOME $TMPDIR`))
	spill := put(t, s.Output("one").SpillDir, map[string]string{"f": ""})
	works(t, s, o, "test -e ~/.cache/poison; test -e $TMPDIR/b/f; cat "+spill+"/f")
	other := Options{Session: "two", Workspace: t.TempDir()}
	works(t, s, other, "test ! -e ~/.cache/poison")
	refused(t, s, other, "ls "+places[0], "ls "+places[1], "ls "+o.Workspace, "cat "+spill+"/f")
	if s.EndSession("one"); exists(places[1]) {
		t.Error("the temporary folder outlived its session")
	}
	works(t, l.box(t, Config{Read: []string{"~/.npmrc"}}), o, "grep -q canary "+home+"/.npmrc")
}

func TestProtectedFiles(t *testing.T) { inBothLayers(t, testProtectedFiles) }

func testProtectedFiles(t *testing.T, l layer) {
	t.Parallel()
	shared := put(t, t.TempDir(), map[string]string{"read/ohfw.toml": "", "read/f": "", "write/auth.json": "", "write/f": "", "linked/f": ""})
	real, project := put(t, t.TempDir(), map[string]string{"mcp.json": ""}), t.TempDir()
	must(t, os.Symlink(real+"/mcp.json", shared+"/linked/mcp.json"))
	must(t, os.Symlink(real, project+"/settings"))
	s := l.box(t, Config{
		Read: []string{shared + "/read"}, Write: []string{shared + "/write", shared + "/linked"},
		Protected: []string{shared + "/read/ohfw.toml", shared + "/write/auth.json", shared + "/linked/mcp.json", project + "/settings/mcp.json", os.DevNull},
	})
	o := Options{Workspace: t.TempDir()}
	works(t, s, o, "cd "+shared+"; ls read write >/dev/null; cat read/f; echo x > write/f")
	for _, script := range []string{"cat read/ohfw.toml", "cat write/auth.json", "echo > write/auth.json", "mv write/f write/auth.json", "rm linked/mcp.json"} {
		refused(t, s, o, "cd "+shared+"; "+script)
	}
	for _, workspace := range []string{shared + "/read", shared + "/linked", real, project} {
		if _, err := s.Check(workspace); !errors.Is(err, core.ErrDenied) || !strings.Contains(err.Error(), "keep it outside") {
			t.Errorf("%s: %v", workspace, err)
		}
	}
}

func TestSettingsBehindALinkInTheWorkspace(t *testing.T) {
	inBothLayers(t, testSettingsBehindALinkInTheWorkspace)
}

func testSettingsBehindALinkInTheWorkspace(t *testing.T, l layer) {
	t.Parallel()
	outside, o := put(t, t.TempDir(), map[string]string{"ohfw.toml": "x"}), Options{Session: "s", Workspace: t.TempDir()}
	must(t, os.Symlink(outside+"/ohfw.toml", o.Workspace+"/link.toml"))
	s := l.box(t, Config{Read: []string{outside}, Settings: []string{o.Workspace + "/link.toml", os.DevNull}})
	refused(t, s, o, "cat link.toml")
	works(t, s, o, "rm link.toml; echo y > link.toml; echo > /dev/null")
	refused(t, s, o, "cat "+outside+"/ohfw.toml")
	if got := s.EndSession("s"); got != warning(settingsChanged, "link.toml") {
		t.Errorf("got %q", got)
	}
}

func TestBareAndUnconfined(t *testing.T) { inBothLayers(t, testBareAndUnconfined) }

func testBareAndUnconfined(t *testing.T, l layer) {
	t.Parallel()
	outside := put(t, t.TempDir(), map[string]string{"f": ""})
	s := l.box(t, Config{Read: []string{outside}, Env: map[string]string{"FIXED": "1"}})
	w := put(t, t.TempDir(), map[string]string{"in/f": "", "out/f": "", "private": ""})
	o := Options{Bare: true, Workspace: w, Read: []string{"in"}, Write: []string{"out"}}
	temp := strings.TrimSpace(works(t, s, o, `test -z "$FIXED"; touch ~/f here; cat `+w+`/in/f > `+w+`/out/new; pwd`))
	if exists(temp) {
		t.Error("the temporary folder outlived its process")
	}
	refused(t, s, o, "cat "+w+"/private", "touch "+w+"/in/new", "cat "+outside+"/f")
	works(t, s, Options{Bare: true, Unconfined: true}, "cat "+w+"/private")

	must(t, os.Symlink(outside, w+"/link"))
	if _, err := run(s, Options{Bare: true, Workspace: w, Read: []string{"link"}}, exec.Command("true")); !errors.Is(err, core.ErrDenied) {
		t.Errorf("a granted link out of the workspace: %v", err)
	}
	for _, program := range []string{"no-such-program", w + "/missing"} {
		if _, err := s.Start(exec.Command(program), o); err == nil || !strings.Contains(err.Error(), program) {
			t.Errorf("%s: %v", program, err)
		}
	}
}

func TestEnvironment(t *testing.T) {
	for name, value := range map[string]string{
		"LLM_API_KEY": "canary", "SSH_AUTH_SOCK": "canary", "HTTPS_PROXY": "http://me:canary@proxy.test", "MY_ONE": "1", "LC_TIME": "C",
	} {
		t.Setenv(name, value)
	}
	s := newBox(t, Config{PassEnv: []string{"MY_*"}, Env: map[string]string{"FIXED": "2"}, SecretEnv: map[string]string{"TOKEN": "canary-0123456789"}})
	o := Options{Workspace: t.TempDir()}
	if strings.Contains(works(t, s, o, "env"), "canary") {
		t.Error("a variable that is not allowed came through")
	}
	o.Secrets = true
	if got := works(t, s, o, "echo $MY_ONE $FIXED $LC_TIME $TOKEN"); got != "1 2 C canary-0123456789\n" {
		t.Errorf("got %q", got)
	}
}

func TestHostIsOutOfReachAndUnconfined(t *testing.T) {
	t.Parallel()
	s, o := landlockAlone.box(t, Config{}), Options{Workspace: t.TempDir()}
	host := strconv.Itoa(os.Getpid())
	var starts sync.WaitGroup
	for range 8 {
		starts.Go(func() {
			refused(t, s, o, "for f in /proc/"+host+"/task/*/environ; do head -c1 $f >/dev/null && exit 0; done; head -c1 /proc/"+host+"/environ")
		})
	}
	starts.Wait()
	if s.abi >= 6 {
		refused(t, s, o, "kill -0 "+host)
	}
	dir := t.TempDir()
	for i := range 32 {
		starts.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			if err := os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), nil, 0o600); err != nil {
				t.Errorf("a thread of the host is confined: %v", err)
			}
		})
	}
	starts.Wait()
}

// play reports whether the test binary succeeds in a role.
func play(t *testing.T, s *Sandbox, o Options, role string) bool {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self)
	cmd.Env = []string{"OHFW_TEST_ROLE=" + role, "GORACE=atexit_sleep_ms=0"}
	out, err := run(s, o, cmd)
	if err != nil {
		t.Fatalf("%s: %v\n%s", role, err, out)
	}
	return strings.HasPrefix(out, "true")
}

func TestTruncation(t *testing.T) { inBothLayers(t, testTruncation) }

func testTruncation(t *testing.T, l layer) {
	t.Parallel()
	outside, o := put(t, t.TempDir(), map[string]string{"f": "kept"}), Options{Workspace: t.TempDir()}
	current, old := l.box(t, Config{Read: []string{outside}}), l.box(t, Config{Read: []string{outside}})
	old.abi = truncateABI - 1
	for _, s := range []*Sandbox{current, old} {
		for _, way := range []string{"truncate %s", "open %s " + strconv.Itoa(os.O_TRUNC), "open %s " + strconv.Itoa(syscall.O_ACCMODE|os.O_TRUNC)} {
			works(t, s, o, "echo long > own; echo x > own; truncate -s 1 own; test $(wc -c < own) = 1")
			if play(t, s, o, fmt.Sprintf(way, outside+"/f")) || readSmall(outside+"/f") != "kept" {
				t.Errorf("with ABI %d, %q reached a file that is only readable", s.abi, way)
			}
			if got := play(t, s, o, fmt.Sprintf(way, "own")); got != (s.abi >= truncateABI) {
				t.Errorf("with ABI %d, %q in the workspace gave %v", s.abi, way, got)
			}
		}
	}
}

func TestSockets(t *testing.T) { inBothLayers(t, testSockets) }

func testSockets(t *testing.T, l layer) {
	t.Parallel()
	open, cut := l.box(t, Config{OpenNetwork: true}), l.box(t, Config{NoNetwork: true})
	old, opened := l.box(t, Config{OpenNetwork: true}), l.box(t, Config{UnixSockets: true})
	old.abi, opened.abi = min(old.abi, socketsABI-1), min(old.abi, socketsABI-1)
	confinesSockets := open.abi >= socketsABI
	w, outside := t.TempDir(), t.TempDir()
	listen := func(network, address string) string {
		listener, err := net.Listen(network, address)
		must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		return network + " " + listener.Addr().String()
	}
	packets, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	defer packets.Close()
	tcp, udp := listen("tcp", "127.0.0.1:0"), "udp "+packets.LocalAddr().String()
	own, foreign, abstract := listen("unix", w+"/s"), listen("unix", outside+"/agent"), listen("unix", "@"+outside)
	pair := func(kind int) string { return fmt.Sprint("pair ", kind) }
	for _, c := range []struct {
		box     *Sandbox
		options Options
		target  string
		want    bool
	}{
		{open, Options{}, tcp, true},
		{open, Options{Bare: true, Network: true}, tcp, true},
		{open, Options{Bare: true}, tcp, false},
		{cut, Options{}, tcp, false},
		{cut, Options{}, udp, false},
		{cut, Options{}, own, confinesSockets},
		{open, Options{}, foreign, false},
		{open, Options{}, abstract, false},
		{open, Options{}, pair(syscall.SOCK_DGRAM), confinesSockets},
		{old, Options{}, tcp, true},
		{old, Options{}, own, false},
		{old, Options{}, pair(syscall.SOCK_STREAM), true},
		{old, Options{}, pair(syscall.SOCK_SEQPACKET), true},
		{old, Options{}, pair(syscall.SOCK_DGRAM), false},
		{old, Options{}, pair(syscall.SOCK_RAW), false},
		{old, Options{UnixSockets: true}, own, true},
		{opened, Options{}, own, true},
		{opened, Options{}, foreign, !confinesSockets},
		{opened, Options{Bare: true, Write: []string{"."}}, own, false},
	} {
		if c.options.Workspace = w; play(t, c.box, c.options, c.target) != c.want {
			t.Errorf("%s with ABI %d and %+v: want %v", c.target, c.box.abi, c.options, c.want)
		}
	}
}

// family prints its temporary folder, its namespace and the ids of itself, a job, and a daemon that has left everything behind.
const family = `sleep 600 & job=$!
daemon=$(setsid env -i /bin/sh -c 'sleep 600 >/dev/null 2>&1 & echo $!')
echo $TMPDIR ` + testenv.Namespace + ` $$ $job $daemon; wait`

// endFamily checks that end leaves nothing of the family that printed the line.
func endFamily(t *testing.T, line string, end func()) {
	t.Helper()
	fields := strings.Fields(line)
	var pids []int
	for _, id := range fields[2:] {
		pids = append(pids, testenv.HostPid(id+" "+fields[1]))
	}
	if len(pids) != 3 || slices.Contains(pids, 0) {
		t.Errorf("the family %q is %v", line, pids)
	}
	end()
	for _, pid := range pids {
		eventually(t, "the family has ended", func() bool { return testenv.Ended(pid) })
	}
	eventually(t, "its folder is gone", func() bool { return !exists(fields[0]) })
}

func TestNothingSurvivesAKilledHost(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "setsid")
	for _, mode := range []string{"namespaces", "landlock", "disabled"} {
		self, err := os.Executable()
		must(t, err)
		host := exec.Command(self)
		host.Dir, host.Env = t.TempDir(), append(os.Environ(), "OHFW_TEST_ROLE=host "+mode)
		stdout, err := host.StdoutPipe()
		must(t, errors.Join(err, host.Start()))
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		endFamily(t, line, func() { _, _ = host.Process.Kill(), host.Wait() })
	}
}

func TestNothingSurvivesItsSession(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "setsid")
	inBothLayers(t, func(t *testing.T, l layer) {
		s, w := l.box(t, Config{}), t.TempDir()
		_, bystander := background(t, s, Options{Session: "other", Workspace: w}, "echo; cat")
		line, _ := background(t, s, Options{Session: "s", Workspace: w}, family)
		endFamily(t, line, func() { s.EndSession("s") })

		// Nor does a daemon outlive its program, in a session that goes on.
		cmd := exec.Command("bash", "-c", family)
		out, stdout, err := os.Pipe()
		must(t, err)
		cmd.Stdout = stdout
		p, err := s.Start(cmd, Options{Session: "other", Workspace: w})
		must(t, errors.Join(err, stdout.Close()))
		line, _ = bufio.NewReader(out).ReadString('\n')
		_, processes, _ := strings.Cut(line, " ")
		endFamily(t, "/no/such/folder "+processes, p.Kill)
		if err := errors.Join(out.Close(), p.Wait()); p.Exit().Code() != 137 || bystander("alive") != "alive\n" {
			t.Errorf("the program ended with %v, or took another along", err)
		}

		refused(t, s, Options{Workspace: w}, "bash -c 'ulimit -x 5'")
		must(t, s.Close())
		if _, err := s.Start(exec.Command("true"), Options{Workspace: w}); err == nil {
			t.Error("a closed sandbox started a process")
		}
	})
}

func TestCheck(t *testing.T) {
	base := put(t, t.TempDir(), map[string]string{"users/me/project/f": "", "data/ohfw/plugins/f": "", "data/ohfw2/f": "", "work/f": ""})
	t.Setenv("HOME", base+"/users/me")
	must(t, os.Symlink(base+"/data", base+"/alias"))
	config := Config{Protected: []string{base + "/alias/ohfw", base + "/work/not/yet"}}
	for dir, want := range map[string]string{
		"users/me/project": "", "data/ohfw2": "", "users/me": "home folder", "users": "home folder", "alias": "contains", "data/ohfw": "contains",
		"data/ohfw/plugins": "inside", "work": "contains", "missing": "does not exist", "work/f": "does not exist",
	} {
		_, err := New(config).Check(filepath.Join(base, dir))
		if (err == nil) != (want == "") || err != nil && (!errors.Is(err, core.ErrDenied) || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: %v, want %q", dir, err, want)
		}
	}
	config.Disabled = true
	_, err := New(config).Check(base)
	must(t, err)
}

func TestWithoutLandlock(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		disabled bool
		abi      int
		decision core.Decision
		summary  string
	}{{false, 0, core.Ask, "no sandbox is available"}, {true, 0, core.Allow, "disabled"}, {false, 5, core.Allow, "ABI 5"}} {
		s := New(Config{Disabled: c.disabled})
		s.abi = c.abi
		verdict, _ := s.Guard().Func(t.Context(), nil)
		r := s.Describe(Options{})
		if verdict.Decision != c.decision || !strings.Contains(r.Summary, c.summary) || strings.Contains(fmt.Sprint(r.Enforced), "Docker") != (c.abi > 0 && canFilter) ||
			strings.Contains(fmt.Sprint(r.Enforced), "writes only") != (c.abi > 0) {
			t.Errorf("%+v gave %+v and %+v", c, verdict, r)
		}
		if c.abi == 0 {
			works(t, s, Options{Workspace: t.TempDir()}, "touch "+t.TempDir()+"/f")
		}
		must(t, s.Close())
	}
}
