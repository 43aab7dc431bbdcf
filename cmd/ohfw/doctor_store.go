package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/stream"
)

// inScratch calls use with a folder that lasts only that long. It is in dir or,
// if there is no dir yet, in the folder in which ohfw would make it.
func inScratch(dir string, use func(scratch string) error) error {
	for {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) || filepath.Dir(dir) == dir {
			break
		}
		dir = filepath.Dir(dir)
	}
	scratch, err := os.MkdirTemp(dir, ".ohfw-doctor-")
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", dir, err)
	}
	return errors.Join(use(scratch), os.RemoveAll(scratch))
}

func checkHome(home string) diagnosis {
	if err := inScratch(home, func(string) error { return nil }); err != nil {
		return faultOf(err, "set OHFW_HOME to a folder that you can write")
	}
	info, err := os.Stat(home)
	switch {
	case err != nil:
		return healthyf("%s will be made on first use", home)
	case info.Mode().Perm()&0o022 != 0 && runtime.GOOS != "windows":
		return remark("other users can write in "+home+", and so change your settings and plugins", "chmod 700 that folder")
	}
	return healthyf("%s is writable", home)
}

func (d *doctor) checkStore(ctx context.Context) diagnosis {
	where, remedy := "NATS answers", "check the [nats] settings, and that the server has JetStream on"
	switch dir := d.config.Core.FileStorePath; d.config.Core.FileStore {
	case config.StoreMemory:
		return remark("events are kept in memory, and go when ohfw exits", `to keep them, set [core] file_store = "local"`)
	case config.StoreLocal:
		where, remedy = dir+" is writable", "free some space or correct the permissions, or set [core] file_store_path to another folder"
		if err := inScratch(dir, func(scratch string) error { return d.tryLog(ctx, scratch) }); err != nil {
			return faultOf(err, remedy)
		}
	}
	store, err := ohfw.OpenStore(ctx, d.config, d.log)
	if err != nil {
		return explained(err, remedy)
	}
	sessions, err := store.Sessions(ctx)
	if err = errors.Join(err, store.Close()); err != nil {
		return explained(err, remedy)
	}
	found := healthyf("%s, with %s", where, count(len(sessions), "session"))
	for _, s := range sessions {
		if s.Problem != "" {
			return remark(fmt.Sprintf("%s, but %s cannot be read: %s", found.Detail, s.ID, s.Problem), "run ohfw check "+s.ID)
		}
	}
	return found
}

// tryLog locks, writes and syncs a session, as a run would.
func (d *doctor) tryLog(ctx context.Context, dir string) error {
	log, err := stream.Open(ctx, stream.Config{Store: stream.NewFileStore(dir, d.log), Session: "doctor", Logger: d.log})
	if err != nil {
		return err
	}
	_, err = log.Append(core.NewAction(core.SourceUser, core.KindNull, nil))
	return errors.Join(err, log.Close(ctx))
}
