package main

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/plugins"
)

// checkPlugins loads the plugins one by one, in a host's order, so that one that
// is broken does not hide the rest. The testbed's own registry is left to its
// built-in plugins: a guard must not judge the checks of programs.
func (d *doctor) checkPlugins(ctx context.Context, bed *testbed) {
	settings := bed.Settings()
	builtins, err := ohfw.Open(ctx, ohfw.Config{Settings: &settings, Logger: d.log})
	if err != nil {
		d.report("plugins", explained(err, "correct the settings"))
		return
	}
	cfg := plugins.Config{
		Registry: builtins.Registry(), Sandbox: bed.Sandbox(), Settings: settings.Plugins, Secrets: settings.Secrets,
		Mask: &d.secrets, Getenv: os.Getenv, Logger: d.log,
	}
	if home := d.config.Home; home != "" && exists(home) {
		cfg.InstallDir, cfg.CacheDir = filepath.Join(home, "plugins"), filepath.Join(home, "cache")
	}
	manager := plugins.New(cfg)
	defer func() {
		_, _ = bounded(context.WithoutCancel(ctx), d.limit, func(ctx context.Context) error { return errors.Join(manager.Close(ctx), builtins.Close(ctx)) })
	}()

	for _, dir := range d.plugins {
		d.check(ctx, "plugin "+dir, func(ctx context.Context) diagnosis {
			return d.checkPlugin(ctx, manager, dir, "correct the plugin, its settings or its plugin.toml, and build it again")
		})
	}
	folders := manager.Plugins()
	var installed []plugins.Info
	listErr, err := bounded(ctx, d.limit, func(context.Context) (err error) {
		installed, err = manager.Installed()
		return err
	})
	if err != nil || listErr != nil {
		d.report("plugins", faultOf(errors.Join(err, listErr), "make "+cfg.InstallDir+" a folder that you can read"))
		return
	}
	if len(installed)+len(d.plugins) == 0 && d.loaded {
		d.report("plugins", healthyf("none is installed"))
	}
	known := slices.Concat(folders, installed, builtins.Plugins().Plugins())
	for _, name := range slices.Sorted(maps.Keys(settings.Plugins)) {
		if !slices.ContainsFunc(known, func(info plugins.Info) bool { return info.Name == name }) {
			d.report("plugin "+name, remark("it has settings, but is not installed", "correct the name in [plugins."+name+"], or pass --plugin if you load it that way"))
		}
	}
	for _, info := range installed {
		d.check(ctx, "plugin "+info.Name, func(ctx context.Context) diagnosis {
			remedy := "install a working version, or run ohfw plugin remove " + info.Name
			switch {
			case slices.ContainsFunc(folders, func(folder plugins.Info) bool { return folder.Name == info.Name }):
				return remark("it is installed, but a --plugin folder stands in for it", "")
			case info.Problem != "": // It is not what was granted, so it must not run.
				return explained(errors.New(info.Problem), remedy)
			}
			return d.checkPlugin(ctx, manager, info.Dir, remedy)
		})
	}
}

func (d *doctor) checkPlugin(ctx context.Context, manager *plugins.Manager, dir, remedy string) diagnosis {
	manifest, err := plugins.ReadManifest(dir)
	if err == nil {
		err = manager.LoadDir(ctx, dir)
	}
	if err != nil {
		return explained(err, remedy)
	}
	if err := manager.Start(ctx, manifest.Name); err != nil {
		return faultOf(err, remedy)
	}
	all := manager.Plugins()
	info := all[slices.IndexFunc(all, func(info plugins.Info) bool { return info.Name == manifest.Name })]
	found := healthyf("loads and starts (%s, sha256 %.12s)", info.Runtime, info.Digest)
	for _, name := range manifest.Permissions.Secrets {
		if _, set := d.config.Secrets[name]; !set {
			return remark(found.Detail+", but its secret "+name+" is not set", "add "+name+" to [secrets]")
		}
	}
	if info.Unconfined {
		return remark(found.Detail+", but no sandbox confines it", "keep it only if you trust it with all of your rights")
	}
	return found
}
