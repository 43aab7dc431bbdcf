package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/builtin/mcp"
	"github.com/ohfw/ohfw/plugins/sandbox"
	"github.com/ohfw/ohfw/registry"
)

// testbed is a host with the user's settings that keeps nothing: it has no home,
// its events are in memory, and its workspace is temporary.
type testbed struct {
	*ohfw.Host
	workspace string
	outside   string // a folder that commands must not reach
}

func (d *doctor) checkHost(ctx context.Context) {
	const remedy = "set TMPDIR to a folder that you can write"
	dir, err := os.MkdirTemp("", "ohfw-doctor-")
	if err != nil {
		d.report("sandbox", faultOf(fmt.Errorf("there is no temporary folder, so neither programs nor plugins can be tried: %w", err), remedy))
		return
	}
	defer func() { _ = os.RemoveAll(dir) }()
	bed, err := d.openTestbed(ctx, dir)
	if err != nil {
		d.report("sandbox", explained(err, remedy))
		return
	}
	defer func() {
		_, _ = bounded(context.WithoutCancel(ctx), d.limit, bed.Close) // It has nothing to save.
	}()
	d.check(ctx, "sandbox", bed.checkSandbox)
	d.check(ctx, "workspace", func(context.Context) diagnosis { return bed.checkWorkspace() })
	d.checkPlugins(ctx, bed)
	for _, p := range []struct {
		name, kind string
		args       any
	}{
		{"bash", core.KindRun, core.RunArgs{Command: `echo "bash $BASH_VERSION"`, Blocking: true}},
		{"python", core.KindRunIPython, core.IPythonArgs{Code: `import sys; print("Python", sys.version.split()[0], "at", sys.executable)`}},
		{"chromium", core.KindBrowse, core.BrowseArgs{URL: "page.html"}},
	} {
		d.check(ctx, p.name, func(ctx context.Context) diagnosis { return bed.checkProgram(ctx, p.name, p.kind, p.args) })
	}
	d.check(ctx, "go", bed.checkGo)
	for _, server := range d.config.MCP.Servers {
		if d.config.Agent.EnableMCP {
			d.check(ctx, "mcp "+server.Name, func(context.Context) diagnosis { return d.checkMCPServer(server, bed.Sandbox().Trust()) })
		}
	}
}

func (d *doctor) openTestbed(ctx context.Context, dir string) (*testbed, error) {
	bed := &testbed{workspace: filepath.Join(dir, "workspace"), outside: filepath.Join(dir, "outside")}
	err := errors.Join(os.Mkdir(bed.workspace, 0o700), os.Mkdir(bed.outside, 0o700),
		os.WriteFile(filepath.Join(bed.outside, "private"), []byte("private\n"), 0o600),
		os.WriteFile(filepath.Join(bed.workspace, "page.html"), []byte("<p>"+pageText), 0o600))
	if err != nil {
		return nil, err
	}
	trust, err := trustOf(d.config)
	if err != nil {
		return nil, err
	}
	settings := d.config
	protected := []string{bed.outside, settings.Home}
	if settings.Core.FileStore == config.StoreLocal {
		protected = append(protected, settings.Core.FileStorePath)
	}
	settings.Home, settings.Core.FileStore, settings.Core.SaveTrajectoryPath, settings.LLM.Model = "", config.StoreMemory, "", ""
	bed.Host, err = ohfw.Open(ctx, ohfw.Config{
		Settings: &settings, Protected: protected, Logger: d.log,
		// The only actions are checkHost's own, and they need no network.
		Approve: func(_ context.Context, request ohfw.Approval) bool { return request.Kind != core.KindNetworkAccess },
	})
	if err != nil {
		return nil, err
	}
	bed.Sandbox().Adopt(trust)
	return bed, nil
}

// sandboxProbe writes in the workspace, and prints what it can do in the folder $1.
const sandboxProbe = `echo x > written || exit 1
(read -r line < "$1/private") 2>/dev/null && echo read
(echo x > "$1/written") 2>/dev/null && echo write
exit 0`

func (b *testbed) checkSandbox(ctx context.Context) diagnosis {
	box, options := b.Sandbox(), sandbox.Options{Session: "probe", Workspace: b.workspace}
	report := box.Describe(options)
	found := diagnosis{Status: healthy, Detail: report.Summary, Enforced: report.Enforced, NotEnforced: report.NotEnforced}
	if !report.Confined {
		found.Status, found.Remedy = noted, "to confine commands, use Linux with Landlock enabled; see docs/sandbox.md"
		if !b.Settings().Sandbox.Enabled {
			found.Remedy = "to confine commands, remove [sandbox] enabled = false"
		}
		return found
	}
	var out, problems strings.Builder
	cmd := exec.Command("/bin/sh", "-c", sandboxProbe, "probe", b.outside)
	cmd.Stdout, cmd.Stderr = &out, &problems
	process, err := box.Start(cmd, options)
	if err == nil {
		defer context.AfterFunc(ctx, process.Kill)()
		err = process.Wait()
	}
	if err != nil {
		return explained(errors.New(strings.TrimSpace(fmt.Sprintf("a confined command does not run: %v\n%s", err, &problems))),
			"check TMPDIR and the paths under [sandbox]; --no-sandbox runs commands unconfined")
	}
	if could := strings.Fields(out.String()); len(could) > 0 {
		return faultOf(fmt.Errorf("a confined command could %s in a protected folder", strings.Join(could, " and ")),
			"run only commands that you trust, and report this with your kernel's version")
	}
	found.Detail = strings.TrimSuffix(found.Detail, ".") + "; a command wrote in its workspace, and could not read or write a protected folder"
	if !report.Namespaces {
		found.Status, found.Remedy = noted, report.Remedy
	}
	return found
}

func (b *testbed) checkWorkspace() diagnosis {
	const remedy = "run ohfw in a project's folder, or name one with --workspace"
	dir, err := usableWorkspace(b.Host, "")
	if err != nil {
		return explained(err, remedy)
	}
	return healthyf("%s", dir)
}

const pageText = "Chromium starts, and shows a page"

// checkProgram runs an action that needs an optional program.
func (b *testbed) checkProgram(ctx context.Context, name, kind string, args any) diagnosis {
	kinds := b.Registry().Kinds()
	switch i := slices.IndexFunc(kinds, func(k registry.Kind) bool { return k.Kind == kind }); {
	case i < 0:
		return healthyf("turned off in the settings")
	case kinds[i].Unavailable != "":
		return remark("not found, so "+kind+" actions fail, and models are not offered them", kinds[i].Unavailable)
	}
	remedy := "check that " + name + " runs by itself; if it lies in an unusual folder, add that to [sandbox] read"
	session, err := b.Session(ctx, ohfw.SessionConfig{Workspace: b.workspace})
	if err != nil {
		return faultOf(err, remedy)
	}
	defer func() { _ = session.Close(context.WithoutCancel(ctx)) }() // It has nothing to save.
	answer, err := session.Do(ctx, kind, args)
	text := strings.TrimSpace(answer.Content)
	switch code := answer.Extras.Object("metadata").Get("exit_code"); {
	case err != nil:
		return faultOf(err, remedy)
	case code != "" && code != "0", answer.Extras.Get("failed") == "true", kind == core.KindBrowse && !strings.Contains(text, pageText):
		return faultOf(fmt.Errorf("a %s action failed: %s", kind, text), remedy)
	case kind == core.KindBrowse:
		text = pageText
	}
	return healthyf("%s", text)
}

func (b *testbed) checkGo(ctx context.Context) diagnosis {
	cmd := b.Sandbox().Trust(b.workspace).Command(ctx, "go", "version")
	cmd.Dir, cmd.Env = filepath.Dir(b.workspace), append(cmd.Env, "GOTOOLCHAIN=local")
	out, err := cmd.Output()
	if err != nil {
		return remark(fmt.Sprintf("plugins cannot be built from Go source: %v", err), "to build them, install Go 1.27 or later")
	}
	return healthyf("%s", strings.TrimSpace(string(out)))
}

// checkMCPServer neither starts nor contacts the server, which might install or change things.
func (d *doctor) checkMCPServer(server config.MCPServer, trust sandbox.Trust) diagnosis {
	if server.Transport != config.TransportStdio {
		about := fmt.Sprintf("an %s server, which is not contacted", strings.ToUpper(server.Transport))
		stored, err := d.mcpLogins(d.config).Check(mcp.Server(server))
		if err != nil {
			found := explained(err, "")
			return remark("its tools will be missing: "+found.Detail, found.Remedy)
		}
		if stored {
			about += "; you have signed in to it"
		}
		return healthyf("%s", about)
	}
	path, err := exec.LookPath(server.Command)
	if filepath.Base(server.Command) == server.Command {
		path, err = trust.LookPath(server.Command)
	}
	if err != nil {
		return remark(fmt.Sprintf("its tools will be missing: %v", err), "install that program, or correct the server's command under [mcp] or in mcp.json")
	}
	return healthyf("its command is %s", path)
}
