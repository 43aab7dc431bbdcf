package browser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"

	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

const (
	startTimeout  = time.Minute
	width, height = 1280, 720
	maxNotes      = 20
)

// flags start Chromium on a profile in its own temporary folder, with nothing
// that calls home, and with a pipe in place of a debugging port.
const flags = `--headless --remote-debugging-pipe --user-data-dir=profile --no-startup-window --no-first-run --no-default-browser-check
	--disable-gpu --disable-quic --disable-dev-shm-usage --disable-background-networking --disable-component-update --disable-sync
	--disable-extensions --disable-component-extensions-with-background-pages --disable-default-apps --disable-breakpad --no-pings
	--disable-domain-reliability --disable-client-side-phishing-detection --disable-field-trial-config --disable-back-forward-cache
	--disable-background-timer-throttling --disable-backgrounding-occluded-windows --disable-renderer-backgrounding --disable-hang-monitor
	--disable-prompt-on-repost --disable-smooth-scrolling --deny-permission-prompts --allow-pre-commit-input --mute-audio
	--password-store=basic --use-mock-keychain
	--disable-features=Translate,MediaRouter,OptimizationHints,AutofillServerCommunication,NetworkTimeServiceQuerying,HttpsUpgrades,` +
	// These draw a toolbar that nobody sees, or slow each navigation.
	`WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,PreloadTopChromeWebUI,PaintHolding,RenderDocument`

// chromium is one session's browser. Its exported methods aside, one call at a time uses it.
type chromium struct {
	root    session
	program *kit.Child
	workers sync.WaitGroup // serve files and save downloads
	serving chan struct{}  // bounds the files that are served at once
	files   workspace
	offline bool
	proxy   string               // the sandbox's, if pages need it
	profile cdp.BrowserContextID // that of the pages, if they have their own
	arrived bool                 // a call has gone to a page whose elements have no ids yet

	// Events change what follows.
	mu        sync.Mutex
	changed   chan struct{} // closed and replaced at each change
	tabs      []*tab
	active    *tab // the last to close, if none is open
	opening   bool // the next tab is one that a call asked for
	targets   map[target.SessionID]*attachment
	downloads map[string]*download
	received  float64 // bytes of all downloads
	answer    dialogAnswer
	notes     []string
}

func start(ctx context.Context, box *sandbox.Sandbox, config Config, session string, files workspace) (*chromium, error) {
	// Chromium locks its profile with a Unix socket. Pages have no way to make one.
	options := sandbox.Options{Session: session, Bare: true, Network: !config.NoNetwork, UnixSockets: true}
	if program, err := filepath.EvalSymlinks(config.Path); err == nil {
		if _, err := os.Stat(filepath.Join(filepath.Dir(program), "icudtl.dat")); err == nil {
			options.Read = []string{filepath.Dir(program)} // an unpacked Chromium
		}
	}
	cmd := exec.Command(config.Path, strings.Fields(flags)...)
	// These start at the temporary folder, whose full path may be too long for a socket.
	cmd.Env = []string{"TMPDIR=.", "XDG_CONFIG_HOME=config", "XDG_CACHE_HOME=cache"}
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	} else {
		// Chromium's own sandbox writes /proc/self/uid_map in processes that do not exist yet.
		options.Write = []string{"/proc"}
	}
	if config.NoNetwork {
		cmd.Args = append(cmd.Args, "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server")
	}
	proxy := box.Proxy(options)
	if proxy != "" { // Only pages get the proxy. What Chromium fetches for itself is no question for the user.
		cmd.Args = append(cmd.Args, "--no-proxy-server")
	}
	log := output.Config{Limit: 2000}.NewWriter()
	cmd.Stderr = log
	program, err := kit.Start(box, cmd, options, func(in, out *os.File) { cmd.ExtraFiles = []*os.File{in, out} })
	if err != nil {
		return nil, err
	}
	b := &chromium{
		proxy:   proxy,
		program: program, serving: make(chan struct{}, 4), files: files, offline: config.NoNetwork,
		changed: make(chan struct{}), targets: map[target.SessionID]*attachment{}, downloads: map[string]*download{},
	}
	b.root.conn = newConn()
	go b.root.serve(chromedp.NewPipeConn(program.Out, program.In), b.onEvent)

	if err = b.prepare(ctx); err == nil {
		return b, nil
	}
	if b.Stop(); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	said, remedy := log.Finish(), "check path under [browser]; a Snap or Flatpak package cannot run in the sandbox"
	if strings.Contains(said, "sandbox") && os.Geteuid() != 0 {
		remedy = "its own sandbox needs unprivileged user namespaces; allow them, or see docs/browser.md"
	}
	return nil, fmt.Errorf("%s did not start (%s): %s\n%s", config.Path, program.Exit(), remedy, said)
}

func (b *chromium) prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if b.proxy != "" {
		proxied := target.CreateBrowserContextParams{ProxyServer: b.proxy, ProxyBypassList: "0.0.0.0"}
		created, err := ask(ctx, b.root, target.CreateBrowserContext, proxied)
		if err != nil {
			return err
		}
		b.profile = created.BrowserContextID
	}
	// No tab exists until every file: request is sure to come to the host.
	err := errors.Join(
		tell(ctx, b.root, fetch.Enable, fetch.EnableParams{Patterns: []*fetch.RequestPattern{{URLPattern: "file:*"}}}),
		tell(ctx, b.root, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{
			Behavior: "allowAndName", DownloadPath: filepath.Join(b.program.TempDir, incoming), EventsEnabled: new(true),
			BrowserContextID: b.profile,
		}),
		tell(ctx, b.root, target.SetAutoAttach, autoAttach()),
		tell(ctx, b.root, target.SetDiscoverTargets, target.SetDiscoverTargetsParams{Discover: true}),
	)
	if err == nil {
		err = b.openTab(ctx)
	}
	if err == nil {
		err = b.current().ping(ctx, startTimeout)
	}
	return err
}

// Alive reports whether the browser still runs.
func (b *chromium) Alive() bool { return !kit.Closed(b.root.done) }

// Stop kills the browser and removes its profile.
func (b *chromium) Stop() {
	b.program.Stop(0)
	<-b.root.done
	b.workers.Wait()
}

// update runs f under the lock, and wakes those who wait.
func (b *chromium) update(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	close(b.changed)
	b.changed = make(chan struct{})
}

// wait returns once the time that until gives, under the lock, has passed. It
// asks again at each change, and reports whether there was anything to wait for.
func (b *chromium) wait(ctx context.Context, until func() time.Time) (waited bool) {
	for ; ; waited = true {
		b.mu.Lock()
		left, changed := time.Until(until()), b.changed
		b.mu.Unlock()
		if left <= 0 {
			return waited
		}
		select {
		case <-changed:
		case <-time.After(left):
		case <-ctx.Done():
			return true
		case <-b.root.done:
			return true
		}
	}
}

// await waits up to limit for a condition, which is tested under the lock.
func (b *chromium) await(ctx context.Context, limit time.Duration, condition func() bool) (holds bool) {
	deadline := time.Now().Add(limit)
	b.wait(ctx, func() time.Time {
		if holds = condition(); holds {
			return time.Time{}
		}
		return deadline
	})
	return holds
}

// noteLocked adds a remark to the next answer.
func (b *chromium) noteLocked(format string, args ...any) {
	if len(b.notes) < maxNotes {
		b.notes = append(b.notes, fmt.Sprintf(format, args...))
	} else {
		b.notes = append(b.notes[:maxNotes], "Further remarks are left out.")
	}
}

func (b *chromium) note(format string, args ...any) {
	b.update(func() { b.noteLocked(format, args...) })
}
