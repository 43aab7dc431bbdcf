package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/atomicfile"
)

// The files in a session's folder.
const (
	logFile     = "events.jsonl"
	versionFile = "session.json"
	lockFile    = "lock"
	writerFile  = "writer" // names the holder of the lock
)

// FileStore keeps each session in a folder of its own, with one event on each
// line of events.jsonl. Only its owner can read what it writes.
type FileStore struct {
	dir   string
	log   *slog.Logger
	watch fileWatch
}

// NewFileStore returns a store in the folder dir, which the first Open makes.
// log hears of torn lines that were set aside; nil means slog's default.
func NewFileStore(dir string, log *slog.Logger) *FileStore {
	return &FileStore{dir: dir, log: log}
}

var _ Store = (*FileStore)(nil)

// Dir returns the folder that holds the sessions.
func (s *FileStore) Dir() string { return s.dir }

// Path returns where a session's log is.
func (s *FileStore) Path(session string) string { return filepath.Join(s.dir, session, logFile) }

// Open implements [Store]. It sets a torn last line aside, in a file beside the
// log. Damage elsewhere is an error that gives the line, and changes nothing.
func (s *FileStore) Open(ctx context.Context, session string, replay func(core.Event)) (Log, error) {
	if err := CheckName(session); err != nil {
		return nil, err
	}
	dir := filepath.Join(s.dir, session)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, s.unwritable(err)
	}
	lock, err := s.lock(session)
	if err != nil {
		return nil, err
	}
	log := &fileLog{lock: lock}
	if err := s.prepare(ctx, session, log, replay); err != nil {
		_ = log.Close()
		return nil, err
	}
	return log, nil
}

func (s *FileStore) unwritable(err error) error {
	return fmt.Errorf("cannot write to the event store %s: %w; make it writable, or point [core] file_store_path elsewhere", s.dir, err)
}

func (s *FileStore) lock(session string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(s.dir, session, lockFile))
	writer := filepath.Join(s.dir, session, writerFile)
	switch ok, err := lock.TryLock(); {
	case err != nil:
		return nil, s.unwritable(err)
	case !ok:
		holder, _ := os.ReadFile(writer)
		if len(holder) == 0 {
			holder = []byte("another process")
		}
		return nil, fmt.Errorf("%w: %q is being written by %s; stop that, or use another session", ErrLocked, session, holder)
	}
	host, _ := os.Hostname()
	// A full disk must not keep a session from opening, so this may fail.
	_ = os.WriteFile(writer, fmt.Appendf(nil, "process %d on %s", os.Getpid(), host), 0o600)
	return lock, nil
}

// prepare opens the log, replays it, and leaves it ending in a newline.
func (s *FileStore) prepare(ctx context.Context, session string, log *fileLog, replay func(core.Event)) error {
	versioned, err := s.checkVersion(session)
	if err != nil {
		return err
	}
	if log.file, err = os.OpenFile(s.Path(session), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return s.unwritable(err)
	}
	if log.opened, err = log.file.Stat(); err != nil {
		return err
	}
	r := lineReader{file: log.file}
	if err := r.events(ctx, 0, func(e core.Event) bool { replay(e); return true }); err != nil {
		return err
	}
	if !versioned {
		// Writing it syncs the session's folder, and with it the new log's name.
		err := atomicfile.Write(filepath.Join(s.dir, session, versionFile), fmt.Appendf(nil, `{"version":%d}`+"\n", FormatVersion), 0o600)
		if err = errors.Join(err, atomicfile.SyncDir(s.dir)); err != nil {
			return s.unwritable(err)
		}
	}
	log.size = r.offset
	if r.torn != "" {
		aside := fmt.Sprintf("%s.torn-%d", s.Path(session), r.offset)
		for n := 2; exists(aside); n++ {
			aside = fmt.Sprintf("%s.torn-%d-%d", s.Path(session), r.offset, n)
		}
		if err := atomicfile.Write(aside, []byte(r.torn), 0o600); err != nil {
			return s.unwritable(err)
		}
		logger(s.log).Warn("the log's last line was torn, and is set aside", "session", session, "file", aside)
		return log.file.Truncate(r.offset)
	}
	if r.unterminated {
		return log.Append([]byte("\n"))
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// checkVersion refuses a newer format, and reports whether the session states one.
func (s *FileStore) checkVersion(session string) (bool, error) {
	path := filepath.Join(s.dir, session, versionFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	var stored struct{ Version int }
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", path, err)
	}
	if stored.Version > FormatVersion {
		return false, fmt.Errorf("session %q has format version %d, and this ohfw reads up to version %d; upgrade ohfw", session, stored.Version, FormatVersion)
	}
	return true, nil
}

type fileLog struct {
	lock   *flock.Flock
	file   *os.File
	opened fs.FileInfo
	size   int64
}

func (l *fileLog) Append(line []byte) error {
	if _, err := l.file.WriteAt(line, l.size); err != nil {
		_ = l.file.Truncate(l.size) // Failing that, the next Open sets the torn line aside.
		return err
	}
	l.size += int64(len(line))
	return nil
}

// Sync fails if the file has lost its name, since nobody could read what is written to it.
func (l *fileLog) Sync() error {
	if named, err := os.Stat(l.file.Name()); errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(named, l.opened) {
		return fmt.Errorf("%s was deleted or replaced while the session was open", l.file.Name())
	}
	return syncData(l.file)
}

func (l *fileLog) Close() error {
	var err error
	if l.file != nil {
		err = l.file.Close()
	}
	return errors.Join(err, l.lock.Unlock())
}

// reader opens a session's log for reading. The caller closes its file.
func (s *FileStore) reader(session string) (*lineReader, error) {
	if err := CheckName(session); err != nil {
		return nil, err
	}
	if _, err := s.checkVersion(session); err != nil {
		return nil, err
	}
	file, err := os.Open(s.Path(session))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w in %s", noSession(session), s.dir)
	}
	return &lineReader{file: file}, err
}

// Read implements [Store].
func (s *FileStore) Read(ctx context.Context, session string, from int64) iter.Seq2[core.Event, error] {
	return sequence(func(yield func(core.Event) bool) error {
		r, err := s.reader(session)
		if err != nil {
			return err
		}
		defer r.close()
		if err := r.seek(from); err != nil {
			return err
		}
		return r.events(ctx, from, yield)
	})
}

// Follow implements [Store].
func (s *FileStore) Follow(ctx context.Context, session string, from int64) iter.Seq2[core.Event, error] {
	return sequence(func(yield func(core.Event) bool) error {
		r, err := s.reader(session)
		if err != nil {
			return err
		}
		defer r.close()
		path, watch := s.Path(session), &s.watch
		defer watch.leave(path)
		if err := errors.Join(watch.join(path), r.seek(from)); err != nil {
			return err
		}
		for more := true; ; {
			changed := watch.next(path)
			if err := r.events(ctx, from, func(e core.Event) bool { more = yield(e); return more }); err != nil || !more {
				return err
			}
			if !r.isAt(path) {
				return fmt.Errorf("%w: it was deleted", noSession(session))
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
}

// Len implements [Store].
func (s *FileStore) Len(_ context.Context, session string) (int64, error) {
	r, err := s.reader(session)
	if err != nil {
		return 0, err
	}
	defer r.close()
	size, err := r.file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	return r.count(size)
}

// Sessions implements [Store].
func (s *FileStore) Sessions(ctx context.Context) ([]Info, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	infos := []Info{}
	for _, entry := range entries {
		if id := entry.Name(); CheckName(id) == nil && exists(s.Path(id)) {
			infos = append(infos, describe(ctx, s, id))
		}
	}
	return infos, nil
}

// Delete implements [Store].
func (s *FileStore) Delete(_ context.Context, session string) error {
	if CheckName(session) != nil || !exists(s.Path(session)) {
		return noSession(session)
	}
	lock, err := s.lock(session)
	if err != nil {
		return err
	}
	err = os.Remove(s.Path(session))
	return errors.Join(err, lock.Unlock(), os.RemoveAll(filepath.Join(s.dir, session)))
}

// Close implements [Store].
func (*FileStore) Close() error { return nil }
