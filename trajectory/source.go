package trajectory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/textfile"
	"github.com/ohfw/ohfw/stream"
)

// source is a file or folder of events, which can be read more than once.
type source struct {
	name  string      // for messages
	file  string      // the one file, or else
	files []eventFile // one for each event, in
	dir   string
	spool bool // file is a temporary copy

	names     map[int]string // of conversations, once they have been read
	state     core.Object    // a V1 conversation's base_state.json
	abandoned [][]bool       // by conversation, the V1 events that are off the live branch
}

type eventFile struct {
	number int64
	name   string
}

// openSource finds the events at path. The path "-" is standard input.
func openSource(ctx context.Context, path string) (*source, error) {
	if path == "-" {
		return spool(ctx, "stdin", os.Stdin)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, unreadable(path, err)
	case info.IsDir():
		return openFolder(ctx, path)
	case info.Mode().IsRegular() && info.Name() == logName:
		return openFolder(ctx, filepath.Dir(path))
	case info.Mode().IsRegular():
		return &source{name: path, file: path}, nil
	}
	pipe, err := os.Open(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	defer pipe.Close()
	return spool(ctx, path, pipe)
}

func unreadable(path string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return place{path: path}.errorf("%v", err)
}

// spool copies what can be read only once to a temporary file.
func spool(ctx context.Context, name string, r io.Reader) (*source, error) {
	file, err := os.CreateTemp("", "ohfw-events-")
	if err != nil {
		return nil, err
	}
	s, copied := &source{name: name, file: file.Name(), spool: true}, make(chan error, 1)
	go func() {
		_, err := io.Copy(file, r)
		copied <- err
	}()
	select {
	case err = <-copied:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *source) close() {
	if s.spool {
		_ = os.Remove(s.file)
	}
}

// logName is the log in the folder of an ohfw session.
const logName = "events.jsonl"

var eventFileName = regexp.MustCompile(`^(?:(\d{1,18})|event-(\d{1,18})-.*)\.json$`)

func openFolder(ctx context.Context, path string) (*source, error) {
	if log := filepath.Join(path, logName); exists(log) {
		data, _ := textfile.Read(filepath.Join(path, "session.json"))
		if version, _ := strconv.Atoi(core.Object(data).Get("version")); version > stream.FormatVersion {
			return nil, place{path: path}.errorf("the session has format version %d, and this ohfw reads up to version %d; upgrade ohfw", version, stream.FormatVersion)
		}
		// A store's folder, which may hold an import that was killed.
		if abs, err := filepath.Abs(path); err == nil {
			err = stream.CheckWhole(ctx, stream.NewFileStore(filepath.Dir(abs), nil), filepath.Base(abs))
			if errors.Is(err, stream.ErrUnfinished) {
				return nil, err
			}
		}
		return &source{name: log, file: log}, nil
	}
	s, top := &source{name: path, dir: path}, path
	if events := filepath.Join(path, "events"); exists(events) {
		s.dir = events
	} else if filepath.Base(path) == "events" {
		top = filepath.Join(path, "..")
	}
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, unreadable(s.dir, err)
	}
	for _, entry := range entries {
		if m := eventFileName.FindStringSubmatch(entry.Name()); m != nil {
			number, _ := strconv.ParseInt(m[1]+m[2], 10, 64)
			s.files = append(s.files, eventFile{number, entry.Name()})
		}
	}
	if len(s.files) == 0 {
		return nil, place{path: path}.errorf("the folder holds no events; name one conversation's folder, which has events/0.json, events/event-00000-ID.json or events.jsonl")
	}
	slices.SortStableFunc(s.files, func(a, b eventFile) int { return cmp.Compare(a.number, b.number) })
	if state := filepath.Join(top, "base_state.json"); exists(state) {
		data, err := textfile.Read(state)
		if s.state = core.Object(data); err == nil {
			err = s.state.Check()
		}
		if err != nil {
			return nil, cmp.Or(place{state, 1}.syntax(string(data)), unreadable(state, err))
		}
	}
	return s, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// records yields the text of each event.
func (s *source) records(ctx context.Context, yield func(record) error) error {
	if s.names == nil {
		s.names = map[int]string{}
	}
	in := splitter{names: s.names}
	split := func(name, path string) error {
		file, err := os.Open(path)
		if err != nil {
			return unreadable(name, err)
		}
		defer file.Close()
		return in.split(name, file)
	}
	number, found := core.NoID, 0
	in.yield = func(r record) error {
		if found++; s.file == "" {
			r.number, r.conversation = number, 0
		}
		return cmp.Or(ctx.Err(), yield(r))
	}
	if s.file != "" {
		return split(s.name, s.file)
	}
	for _, f := range s.files {
		path := filepath.Join(s.dir, f.name)
		number, found = f.number, 0
		if err := split(path, path); err != nil {
			return err
		}
		if found != 1 {
			return place{path, 1}.errorf("the file should hold one event, and holds %d; restore it, or remove it", found)
		}
	}
	return nil
}

// entry is an event in today's V0 shape, with its recorded id and references.
type entry struct {
	core.Event
	place        place
	conversation int
	text         string // as it is in the file

	exported bool   // by ohfw, so it is as it was stored
	native   bool   // ohfw wrote it
	dense    bool   // it is from a form that leaves no ids out
	uuid     string // its id in V1
	lost     string // the V1 action that it answers, if that is not in the log
}

// entries yields each event, whatever its version.
func (s *source) entries(ctx context.Context, yield func(*entry) error) error {
	var (
		v1           *v1Reader
		delegates    delegates
		conversation = -1
	)
	return s.records(ctx, func(r record) error {
		if r.conversation != conversation {
			conversation, v1, delegates = r.conversation, nil, nil
		}
		e, top := &entry{place: r.place, conversation: conversation, text: r.text}, glance(r.text)
		var err error
		switch {
		case top.isV1() && v1 == nil:
			if v1, err = s.newV1Reader(ctx, conversation); err != nil {
				return err
			}
			fallthrough
		case top.isV1():
			err = v1.read(e, r)
		default:
			err = readV0(e, r, top)
		}
		switch {
		case errors.Is(err, errPadding):
			return nil
		case err != nil:
			return cmp.Or(r.place.syntax(r.text), r.place.errorf("%v", err))
		case !e.native && !top.isV1():
			delegates.assign(&e.Event)
		}
		return yield(e)
	})
}

func (s *source) empty() error { return place{path: s.name}.errorf("it holds no events; %s", formats) }

// envelope is the JSON text of the top-level fields that tell the formats apart.
type envelope struct {
	id, timestamp, source, kind, action, observation, payload, carried string
	others                                                             int
}

func glance(text string) (top envelope) {
	for name, value := range core.Object(text).All() {
		switch name {
		case "id":
			top.id = value
		case "timestamp":
			top.timestamp = value
		case "source":
			top.source = value
		case "kind":
			top.kind = value
		case "action":
			top.action = value
		case "observation":
			top.observation = value
		case "args", "extras":
			top.payload = value
		case carriedField:
			top.carried = value
		case "message", "cause", "timeout":
		default:
			top.others++
		}
	}
	return top
}

func isString(value string) bool { return value != "" && value[0] == '"' }

func (top *envelope) isV0() bool { return isString(top.action) || isString(top.observation) }

func (top *envelope) isV1() bool {
	return !top.isV0() && isString(top.kind) && (isString(top.source) || isString(top.id))
}

var errNoEvent = fmt.Errorf(`this object is not an event: it has no "action", "observation" or "kind", and no list "history"; %s`, formats)
