package browser_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/builtin/browser"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// The sandbox is off, so that only the plugin stands between pages and other files.
func TestFilesStayInTheWorkspace(t *testing.T) {
	t.Parallel()
	v := newVisitor(t, sandbox.Config{Disabled: true}, browser.Config{})
	outside := t.TempDir()
	private := v.write(filepath.Join(outside, "private.html"), "CLASSIFIED")
	script := v.write(filepath.Join(outside, "private.js"), "document.write('CLASSIFIED')")
	if err := errors.Join(os.Symlink(private, filepath.Join(v.Workspace, "link.html")), os.Symlink(outside, filepath.Join(v.Workspace, ".downloads")),
		os.Symlink(v.write("in side.html", "<script src=ok.js></script>"), filepath.Join(v.Workspace, "alias.html"))); err != nil {
		t.Fatal(err)
	}
	v.write("ok.js", "document.write('Inside é')")
	v.write("table.csv", "a,b")
	v.write("empty.txt", "")
	v.browse("in side.html").shows("Inside é").browse("file://" + v.Workspace + "/alias.html").shows("Inside é")
	v.browse("table.csv").shows("a,b").browse("empty.txt").hides("Error").browse("absent.html").shows("no such file").browse(".").shows("ok.js")

	for _, url := range []string{
		private, "file://" + private, "FILE:" + private, "link.html", "file://" + v.Workspace + "/link.html", "view-source:file://" + private,
		"file://" + v.Workspace + "/%2e%2e/" + filepath.Base(outside) + "/private.html", "chrome://version", "javascript:void(0)",
	} {
		if _, err := v.Handle(core.KindBrowse, core.BrowseArgs{URL: url}); !errors.Is(err, core.ErrDenied) {
			t.Errorf("%s: %v", url, err)
		}
	}
	for _, path := range []string{private, "link.html", ".downloads/private.js"} {
		calls := core.BrowseInteractiveArgs{BrowserActions: fmt.Sprintf("upload_file(1, %q)", path)}
		if _, err := v.Handle(core.KindBrowseInteractive, calls); !errors.Is(err, core.ErrDenied) {
			t.Errorf("%s: %v", path, err)
		}
	}
	for i, page := range []string{
		`<iframe src="file://` + private + `"></iframe>`, `<iframe src=link.html></iframe>`, `<script src="` + script + `"></script>`,
		`<meta http-equiv=refresh content="0;url=` + private + `">`, `<script>location = "` + outside + `/"</script>`,
	} {
		v.open(v.write(fmt.Sprint(i, ".html"), page)).comesToShow("outside the workspace").hides("CLASSIFIED")
	}
	v.open(v.write("links.html", `<a href="view-source:file://`+private+`">Source</a><a download href="link.html">Save</a>
		<a download=planted href="data:,x">Plant</a><a target=_blank href="`+private+`">Tab</a>`))
	v.do("click(<<Plant>>)").comesToShow("was not saved").do("click(<<Source>>)").hides("CLASSIFIED")
	v.open("links.html").do("click(<<Save>>)").comesToShow("outside the workspace").hides("CLASSIFIED")
	v.open("links.html").do("click(<<Tab>>)").comesToShow("outside the workspace").hides("CLASSIFIED")
	v.mux.Handle("/away", http.RedirectHandler("file://"+private, http.StatusFound))
	v.browse(v.url + "/away").shows("ERR_UNSAFE_REDIRECT").hides("CLASSIFIED")
	if entries, _ := os.ReadDir(outside); len(entries) != 2 {
		t.Errorf("outside the workspace: %v", entries)
	}
}

func TestNetworkOff(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]sandbox.Config{"by the sandbox": {NoNetwork: true}, "without a sandbox": {Disabled: true}} {
		t.Run(name, func(t *testing.T) {
			v := newVisitor(t, limits, browser.Config{NoNetwork: limits.Disabled})
			if !limits.Disabled && !v.box.Confines() {
				testenv.Missing(t, "the kernel has no Landlock")
			}
			v.mux.HandleFunc("/watched", func(http.ResponseWriter, *http.Request) { t.Error("a request arrived") })
			v.browse(v.url + "/watched").shows("Error:")
			v.open(v.write("page.html", `<script>fetch("`+v.url+`/watched").catch(() => document.body.append("cut off"))</script><body>`)).comesToShow("cut off")
		})
	}
}

// processesUnder lists the live processes whose working folder is beneath dir.
func processesUnder(dir string) (pids []int) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		if cwd, _ := os.Readlink(link); strings.HasPrefix(cwd, dir+"/") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(link)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

func TestKilledHostLeavesNothing(t *testing.T) {
	if os.Getenv("OHFW_TEST_VICTIM") != "" {
		v := newVisitor(t, sandbox.Config{}, browser.Config{})
		v.open("about:blank")
		fmt.Println("ready")
		v.do("noop(600000)")
		return
	}
	t.Parallel()
	needBrowser(t, browser.Config{})
	temp := t.TempDir() // too long for the path of a socket
	host := exec.Command(os.Args[0], "-test.run=^TestKilledHostLeavesNothing$")
	host.Env = append(os.Environ(), "OHFW_TEST_VICTIM=1", "TMPDIR="+temp)
	out, _ := host.StdoutPipe()
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	var said string
	_, _ = fmt.Fscan(out, &said)
	pids := processesUnder(temp)
	for _, pid := range pids {
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); bytes.Contains(command, []byte("debugging-port")) {
			t.Errorf("a port is open: %s", command)
		}
	}
	if _, _ = host.Process.Kill(), host.Wait(); said != "ready" || len(pids) == 0 {
		t.Fatalf("the host said %q, with the processes %v", said, pids)
	}
	eventually(t, "the browser and its profile are gone", func() bool {
		profiles, _ := filepath.Glob(filepath.Join(temp, "ohfw-*"))
		return len(processesUnder(temp))+len(profiles) == 0
	})
}

func TestCancelDeathAndRestart(t *testing.T) {
	t.Parallel()
	v := newVisitor(t, sandbox.Config{}, browser.Config{})
	url := v.page("/count", `<script>document.write("visit ", localStorage.n = +(localStorage.n ?? 0) + 1)</script>`)
	v.browse(url).shows("visit 1").hides("new browser")

	ctx, cancel := context.WithCancel(t.Context())
	v.mux.HandleFunc("/cancel", func(_ http.ResponseWriter, r *http.Request) { cancel(); <-r.Context().Done() })
	_, err := v.HandleCall(ctx, core.Call{Kind: core.KindBrowse, Args: core.ObjectOf(core.BrowseArgs{URL: v.url + "/cancel"})})
	if core.IDOf(err) != core.ErrCancelled {
		t.Errorf("got %v", err)
	}
	v.browse(url).shows("visit 2")

	v.mux.HandleFunc("/kill", func(http.ResponseWriter, *http.Request) { v.box.EndSession(v.Session) })
	_, _ = v.Handle(core.KindBrowse, core.BrowseArgs{URL: v.url + "/kill"})
	v.browse(url).shows("new browser", "visit 1").browse(url).hides("new browser")
}

func TestMissingOrBrokenProgram(t *testing.T) {
	v := newVisitor(t, sandbox.Config{}, browser.Config{Path: testenv.Need(t, "false")})
	if _, err := v.Handle(core.KindBrowse, `{"url":"about:blank"}`); err == nil || !strings.Contains(err.Error(), "did not start") {
		t.Errorf("got %v", err)
	}
	for _, handler := range browser.Plugin(nil, browser.Config{Path: filepath.Join(t.TempDir(), "absent")}).Handlers {
		if !strings.Contains(handler.Unavailable, "install Chromium") {
			t.Errorf("got %q", handler.Unavailable)
		}
	}
}
