package plugins_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/plugins/testdata/probe"
)

func homeHost(t testing.TB, home string) *host {
	return newHost(t, func(c *plugins.Config) { c.InstallDir = filepath.Join(home, "plugins") })
}

func yes(plugins.Offer) (bool, error) { return true, nil }

func (h *host) install(source string) {
	h.t.Helper()
	_, err := h.Install(h.t.Context(), source, yes)
	check(h.t, err)
}

func (h *host) wantNothingInstalled() {
	h.t.Helper()
	if left, _ := filepath.Glob(filepath.Join(h.InstallDir, "*")); len(slices.DeleteFunc(left, func(path string) bool { return filepath.Base(path) == ".lock" })) > 0 {
		h.t.Errorf("left behind: %q", left)
	}
}

func TestInstall(t *testing.T) {
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		home := t.TempDir()
		h, source := homeHost(t, home), probeDir(t, rt, "[permissions]\nread = ['docs']\nsecrets = ['TOKEN']")
		_, err := h.Install(t.Context(), source, func(offer plugins.Offer) (bool, error) {
			asks := strings.Join(offer.Asks(), "\n")
			for _, want := range []string{"actions: probe, listed, echo, guarded", "actions of the kinds: guarded", "watch events of the kinds: note", "workspace: docs", "secrets: TOKEN", "30s"} {
				if !strings.Contains(asks, want) {
					t.Errorf("the offer lacks %q:\n%s", want, asks)
				}
			}
			// What was shown is what is installed.
			write(t, filepath.Join(source, "plugin.toml"), manifest("probe", "1.0.0", rt, "[permissions]\nread = ['.']"))
			return true, nil
		})
		check(t, err)
		check(t, os.RemoveAll(source))

		h = homeHost(t, home)
		check(t, h.LoadInstalled())
		if h.logs.String() != "" || !h.Registry.Supports("echo") {
			t.Errorf("loading started a guest, or registered nothing: %s", &h.logs)
		}
		s := h.open("one", "")
		s.want(fmt.Sprint(len(token)), "secret", "TOKEN")
		s.fails(core.ErrDenied, "permissions.read", "read", "other")
		if all, err := h.Installed(); err != nil || len(all) != 1 || all[0].Problem != "" || all[0].Origin != plugins.Installed {
			t.Errorf("installed: %+v, %v", all, err)
		}

		wantError(t, h.Remove("probes"), plugins.ErrNotInstalled, `did you mean "probe"`)
		wantError(t, h.Remove(".."), plugins.ErrNotInstalled)
		check(t, h.Remove("probe"))
		h.wantNothingInstalled()
	})
}

func TestAChangedInstallationIsRefused(t *testing.T) {
	inEach(t, isolated, func(t *testing.T, rt plugins.Runtime) {
		home := t.TempDir()
		homeHost(t, home).install(probeDir(t, rt, ""))
		for _, name := range []string{entryOf(rt), "plugin.toml"} {
			path := filepath.Join(home, "plugins/probe", name)
			original := read(t, path)
			write(t, path, original+"\n")
			h := homeHost(t, home)
			check(t, h.LoadInstalled())
			s := h.open("one", "")
			s.fails(core.ErrPluginCrashed, name+" has changed", "instance")
			_, err := s.act("guarded", probe.Text{Text: "fine"})
			wantError(t, err, core.ErrDenied, "install the plugin again")
			if all, _ := h.Installed(); !strings.Contains(all[0].Problem, "has changed") {
				t.Errorf("problem: %q", all[0].Problem)
			}
			write(t, path, original)
			s.probe("instance")
		}
	})
}

func TestAPluginThatIsNotYetUsedOutlastsItsInstallation(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot replace a folder that has an open file")
	}
	inEach(t, everyRuntime, func(t *testing.T, rt plugins.Runtime) {
		home := t.TempDir()
		installer := homeHost(t, home)
		installer.install(probeDir(t, rt, ""))
		servers := []*host{homeHost(t, home), homeHost(t, home)}
		for _, h := range servers {
			check(t, h.LoadInstalled())
		}
		guards := func(h *host, version string) {
			t.Helper()
			s := h.open(version, "")
			_, err := s.act("guarded", probe.Text{Text: "fine"})
			check(t, err)
			_, err = s.act("guarded", probe.Text{Text: "deny"})
			wantError(t, err, core.ErrDenied, "the gate says deny")
			if got := h.info("probe").Version; got != version {
				t.Errorf("version %s serves, not %s", got, version)
			}
		}

		upgrade := probeDir(t, rt, "")
		write(t, filepath.Join(upgrade, "plugin.toml"), manifest("probe", "2.0.0", rt, ""))
		if rt == plugins.Process {
			write(t, filepath.Join(upgrade, "plugin"), read(t, filepath.Join(upgrade, "plugin"))+"\n")
		}
		installer.install(upgrade)
		guards(servers[0], "1.0.0")
		check(t, servers[0].Reload(t.Context(), "probe"))
		guards(servers[0], "2.0.0")

		check(t, installer.Remove("probe"))
		guards(servers[1], "1.0.0")
	})
}

func TestInstallingAgainMendsARunningHost(t *testing.T) {
	t.Parallel()
	home, source := t.TempDir(), probeDir(t, plugins.Process, "")
	h := homeHost(t, home)
	h.install(source)
	check(t, h.LoadInstalled())
	write(t, filepath.Join(home, "plugins/probe/plugin"), "damaged")
	s := h.open("one", "")
	s.fails(core.ErrPluginCrashed, "install the plugin again", "instance")
	h.install(source)
	s.probe("instance")
}

func TestADamagedRecordStopsTheLoad(t *testing.T) {
	home := t.TempDir()
	homeHost(t, home).install(probeDir(t, plugins.Native, ""))
	path := filepath.Join(home, "plugins/probe/grant.json")
	write(t, path, strings.Replace(read(t, path), `"format": 1`, `"format": 2`, 1))
	wantFault(t, homeHost(t, home).LoadInstalled(), "format 2", "ohfw plugin remove probe")
	write(t, path, "{}")
	wantFault(t, homeHost(t, home).LoadInstalled(), "damaged")
	check(t, os.Remove(path))
	wantFault(t, homeHost(t, home).LoadInstalled(), "no record")

	h := homeHost(t, home)
	check(t, h.LoadDir(t.Context(), probeDir(t, plugins.Native, "")))
	check(t, h.LoadInstalled())
}

func TestAnUpgradeThatAsksForMoreAsksAgain(t *testing.T) {
	h := homeHost(t, t.TempDir())
	upgrade := func(rest string) (more []string) {
		_, err := h.Install(t.Context(), probeDir(t, plugins.Native, rest), func(offer plugins.Offer) (bool, error) {
			more = offer.More
			return false, nil
		})
		if more != nil {
			wantError(t, err, plugins.ErrDeclined)
		} else {
			check(t, err)
		}
		return more
	}
	_, err := h.Install(t.Context(), probeDir(t, plugins.Native, ""), func(plugins.Offer) (bool, error) { return false, nil })
	wantError(t, err, plugins.ErrDeclined)
	h.wantNothingInstalled()

	h.install(probeDir(t, plugins.Native, "[permissions]\nwrite = ['out']\nhttp = ['example.com']"))
	for rest, want := range map[string]string{
		"replaces = ['echo']":                        "take over the built-in actions: echo",
		"[limits]\ntimeout = '31s'":                  "take up to 31s for a call",
		"[limits]\nkv = '2MiB'":                      "store up to 2MiB",
		"[permissions]\nread = ['out', 'outer']":     "read in the workspace: outer",
		"[permissions]\nwrite = ['.']":               "read and write in the workspace: .",
		"[permissions]\nhttp = ['*']":                "reach the hosts: *",
		"[permissions]\nsecrets = ['TOKEN']":         "get the secrets: TOKEN",
		"[permissions]\npublish = ['run']":           "publish the kinds: run",
		"[permissions]\nevents = true":               "read every event of a session",
		"[permissions]\nshared_kv = true\nread = []": "keep data across sessions",
	} {
		if got := upgrade(rest); !slices.Equal(got, []string{want}) {
			t.Errorf("%s: asked for %q", rest, got)
		}
	}
	p := &h.Linked[0]
	p.Guards[0].Kinds, p.Subscribers[0].Kinds = []string{"guarded", "run"}, nil
	if got := upgrade(""); !slices.Equal(got, []string{"guard (see, deny and rewrite) actions of the kinds: run", "watch events of every kind"}) {
		t.Errorf("asked for %q", got)
	}
	p.Guards, p.Subscribers = nil, nil
	if got := upgrade("[permissions]\nread = ['out/sub']"); got != nil {
		t.Errorf("asked for %q", got)
	}
	if all, _ := h.Installed(); len(all[0].Permissions.Write) > 0 {
		t.Errorf("the upgrade was not installed: %+v", all)
	}
}

func TestInstallRefusesAClash(t *testing.T) {
	h := homeHost(t, t.TempDir())
	check(t, h.AddBuiltin(sdk.Plugin{Name: "parrot", Handlers: probe.Plugin().Handlers[2:3]}))
	_, err := h.Install(t.Context(), probeDir(t, plugins.Native, ""), yes)
	wantFault(t, err, `replaces = ["echo"]`)
	h.install(probeDir(t, plugins.Native, "replaces = ['echo']"))
	twin := t.TempDir()
	write(t, filepath.Join(twin, "plugin.toml"), manifest("twin", "1", plugins.Native, "entry = 'probe'\nreplaces = ['echo']"))
	_, err = h.Install(t.Context(), twin, yes)
	wantFault(t, err, `"probe" and "twin"`)
}

func TestDescribingGrantsNothing(t *testing.T) {
	t.Parallel()
	h, dir := homeHost(t, t.TempDir()), probeDir(t, plugins.Process, "[permissions]\nenv = ['COLOUR']")
	write(t, filepath.Join(dir, "plugin"), "#!/bin/sh\necho \"colour=[$COLOUR]\"")
	_, err := h.Install(t.Context(), dir, yes)
	wantFault(t, err, "colour=[]", filepath.Join(dir, "plugin.toml"))
	h.wantNothingInstalled()
}

func TestAnUnconfinedProcessAsksBeforeItRuns(t *testing.T) {
	t.Parallel()
	box := sandbox.New(sandbox.Config{Disabled: true})
	defer box.Close()
	h := newHost(t, func(c *plugins.Config) { c.InstallDir, c.Sandbox = t.TempDir(), box })
	dir := probeDir(t, plugins.Process, "")
	write(t, filepath.Join(dir, "plugin"), "#!/bin/sh\necho it ran")
	_, err := h.Install(t.Context(), dir, func(offer plugins.Offer) (bool, error) {
		return !strings.Contains(strings.Join(offer.Asks(), ""), "no sandbox"), nil
	})
	if wantError(t, err, plugins.ErrDeclined); h.logs.String() != "" {
		t.Errorf("logged %s", &h.logs)
	}
}

type member struct {
	tar.Header
	text string
}

func file(name, text string) member {
	return member{tar.Header{Name: name, Size: int64(len(text))}, text}
}

func link(kind byte, name, target string) member {
	return member{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target}}
}

func tarOf(members ...member) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, m := range members {
		_ = w.WriteHeader(&m.Header)
		_, _ = w.Write([]byte(m.text))
	}
	_ = w.Close()
	return b.Bytes()
}

func pack(t testing.TB, data []byte) string {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.BestSpeed)
	_, _ = w.Write(data)
	check(t, w.Close())
	path := filepath.Join(t.TempDir(), "plugin.tar.gz")
	write(t, path, b.String())
	return path
}

func TestInstallFromAnArchive(t *testing.T) {
	t.Parallel()
	dir := probeDir(t, plugins.Process, "")
	toml, entry := read(t, filepath.Join(dir, "plugin.toml")), read(t, filepath.Join(dir, "plugin"))
	h := homeHost(t, t.TempDir())
	h.install(pack(t, tarOf(link(tar.TypeDir, "probe-1/", ""), file("probe-1/._plugin.toml", ""), file("probe-1/plugin.toml", toml),
		link(tar.TypeSymlink, "probe-1/README", "plugin.toml"), file("probe-1/plugin", entry))))
	check(t, h.LoadInstalled())
	h.open("one", "").probe("instance")
}

func TestBadArchives(t *testing.T) {
	t.Parallel()
	h := homeHost(t, t.TempDir())
	good := file("./plugin.toml", manifest("probe", "1", plugins.Native, ""))
	for want, members := range map[string][]member{
		`"../escaped" leaves`:        {good, file("../escaped", "x")},
		`"/escaped" leaves`:          {good, file("/escaped", "x")},
		`leads to "../.."`:           {good, link(tar.TypeSymlink, "a/up", "../..")},
		`leads to "/"`:               {good, link(tar.TypeSymlink, "root", "/")},
		`leads to "../x"`:            {good, link(tar.TypeLink, "a/hard", "../x")},
		"special file":               {good, link(tar.TypeFifo, "pipe", "")},
		"twice":                      {good, good},
		"holds 0":                    {file("README", "")},
		"expands to more than":       {good, {Header: tar.Header{Name: "huge", Size: 1 << 40}}},
		"10000 files":                slices.Repeat([]member{link(tar.TypeDir, "a", "")}, 10_001),
		"plugin.tar.gz/plugin.toml:": {file("plugin.toml", "name = ")},
		"is not in the archive":      {file("plugin.toml", manifest("probe", "1", plugins.WASM, ""))},
	} {
		_, err := h.Install(t.Context(), pack(t, tarOf(members...)), yes)
		wantFault(t, err, want)
	}
	whole := read(t, pack(t, tarOf(good)))
	for text, want := range map[string]string{"plain text": "not a .tar.gz", whole[:len(whole)-4]: "damaged"} {
		path := filepath.Join(t.TempDir(), "x.tar.gz")
		write(t, path, text)
		_, err := h.Install(t.Context(), path, yes)
		wantFault(t, err, want)
	}
	h.wantNothingInstalled()
}

func FuzzArchive(f *testing.F) {
	f.Add(tarOf(file("p/plugin.toml", manifest("probe", "1", plugins.Native, "")), link(tar.TypeSymlink, "p/a", "."), link(tar.TypeLink, "b", "p/plugin.toml")))
	f.Fuzz(func(t *testing.T, data []byte) {
		home := t.TempDir()
		h := homeHost(t, home)
		if _, err := h.Install(t.Context(), pack(t, data), func(plugins.Offer) (bool, error) { return false, nil }); err == nil {
			t.Error("installed without consent")
		}
		if h.wantNothingInstalled(); len(must(os.ReadDir(home))) != 1 {
			t.Error("a file was written outside")
		}
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A host does not compile an installed plugin's schemas until it needs them, so Install must.
func TestInstallRefusesABadSchema(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(cfg *plugins.Config) {
		cfg.InstallDir, cfg.Linked[0].Handlers[0].Schema = t.TempDir(), `{"type":"object","$ref":"#/nowhere"}`
	})
	_, err := h.Install(t.Context(), probeDir(t, plugins.Native, ""), func(plugins.Offer) (bool, error) { return true, nil })
	wantFault(t, err, `the schema of "probe"`)
}
