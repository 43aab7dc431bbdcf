package stream

import (
	"fmt"
	"sync"

	"github.com/fsnotify/fsnotify"
)

// fileWatch tells a store's followers when their logs change. They share one
// watcher, because Linux allows a user only 128. It runs while there are any.
type fileWatch struct {
	// Calls on a watcher may wait for its events to be taken, so relay never needs this lock.
	watching sync.Mutex
	watcher  *fsnotify.Watcher

	mu    sync.Mutex
	files map[string]*watchedFile // changed under both locks
}

type watchedFile struct {
	followers int    // guarded by fileWatch.watching
	changed   signal // guarded by fileWatch.mu
}

// join starts watching a file, until a matching leave.
func (w *fileWatch) join(path string) (err error) {
	w.watching.Lock()
	defer w.watching.Unlock()
	w.mu.Lock()
	if w.files == nil {
		w.files = map[string]*watchedFile{}
	}
	if w.files[path] == nil {
		w.files[path] = &watchedFile{}
	}
	w.files[path].followers++
	w.mu.Unlock()
	if w.watcher == nil {
		if w.watcher, err = fsnotify.NewWatcher(); err == nil {
			go w.relay(w.watcher)
		}
	}
	if err == nil {
		err = w.watcher.Add(path)
	}
	if err != nil {
		return fmt.Errorf("cannot watch %s: %w; on Linux, check the limits in /proc/sys/fs/inotify", path, err)
	}
	return nil
}

// leave undoes a join, even one that failed.
func (w *fileWatch) leave(path string) {
	w.watching.Lock()
	defer w.watching.Unlock()
	if w.files[path].followers--; w.files[path].followers > 0 {
		return
	}
	w.mu.Lock()
	delete(w.files, path)
	w.mu.Unlock()
	switch {
	case w.watcher == nil:
	case len(w.files) > 0:
		_ = w.watcher.Remove(path) // The file may be gone, and its watch with it.
	default:
		_ = w.watcher.Close()
		w.watcher = nil
	}
}

// next returns a channel that closes when a joined file next changes, if not before.
func (w *fileWatch) next(path string) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.files[path].changed.wait()
}

func (w *fileWatch) relay(watcher *fsnotify.Watcher) {
	for {
		select {
		case e, open := <-watcher.Events:
			if !open {
				return
			}
			w.mu.Lock()
			if file := w.files[e.Name]; file != nil {
				file.changed.send()
			}
			w.mu.Unlock()
		case <-watcher.Errors: //nolint:errcheck // After an overflow, any file may have grown.
			w.mu.Lock()
			for _, file := range w.files {
				file.changed.send()
			}
			w.mu.Unlock()
		}
	}
}
