package sandbox

import (
	"encoding/gob"
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// The host talks to a cell's helper in orders. Each has a connection of its own, which
// is handed over on the control socket with the order's files. Each answer follows its files.
// They are in gob, as paths and arguments need not be the UTF-8 that JSON wants.

// order asks for one thing.
type order struct {
	// Start starts a process, with the order's files. The first answer's files are its pidfd, its
	// mount namespace and perhaps its held calls. A second answer comes when it has ended.
	Start *startOrder
	// Kill ends a process with its descendants.
	Kill *lineage
	// Pin adds to the mount namespace that is the order's file.
	Pin []bind
	// Listen and Dial are TCP addresses in the cell. The answer's file is the socket.
	Listen, Dial string
	// Diagnose asks for the socket that [listeners] needs.
	Diagnose bool
}

type startOrder struct {
	Path, Dir string
	Args, Env []string
	// Files says which of the process's descriptors get one of the order's files.
	Files []bool
	// Terminal is the descriptor of its controlling terminal, or -1.
	Terminal int
	Rules    *confinement
}

// lineage tells a process's descendants from the others in its cell.
type lineage struct {
	Pid  int    // in the cell
	Mark string // of markProcess, if it could be set
}

type answer struct {
	Error  string
	Family lineage
	Status syscall.WaitStatus
}

const maxOrderFiles = 16

// line is one end of a connection between the host and a helper.
type line struct {
	*net.UnixConn
	decoder *gob.Decoder
	encoder *gob.Encoder
}

// newLine takes over a socket.
func newLine(socket *os.File) (*line, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	return &line{conn.(*net.UnixConn), gob.NewDecoder(conn), gob.NewEncoder(conn)}, nil
}

// linePair returns a connection, and its other end as a file.
func linePair() (*line, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs := os.NewFile(uintptr(fds[1]), "line")
	ours, err := newLine(os.NewFile(uintptr(fds[0]), "line"))
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

func (l *line) sendFiles(files ...*os.File) error {
	fds := make([]int, len(files))
	for i, f := range files {
		fds[i] = int(f.Fd())
	}
	_, _, err := l.WriteMsgUnix([]byte{0}, unix.UnixRights(fds...), nil)
	return err
}

func (l *line) receiveFiles() (files []*os.File, err error) {
	rights := make([]byte, unix.CmsgSpace(4*maxOrderFiles))
	n, size, flags, _, err := l.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, err
	}
	if n == 0 {
		return nil, io.EOF
	}
	messages, _ := unix.ParseSocketControlMessage(rights[:size])
	for _, m := range messages {
		fds, _ := unix.ParseUnixRights(&m)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "passed"))
		}
	}
	if flags&unix.MSG_CTRUNC != 0 {
		closeAll(files)
		return nil, unix.EMFILE
	}
	return files, nil
}

func (l *line) send(value any) error { return l.encoder.Encode(value) }

// answer sends the first answer to an order, and closes its files.
func (l *line) answer(a answer, err error, files ...*os.File) {
	defer closeAll(files)
	if err != nil {
		a.Error = err.Error()
	}
	if l.sendFiles(files...) == nil {
		_ = l.send(a) // A host that has gone needs no answer.
	}
}

// receiveAnswer reads the first answer to an order.
func (l *line) receiveAnswer() (a answer, files []*os.File, err error) {
	files, err = l.receiveFiles()
	if err == nil {
		err = l.decoder.Decode(&a)
	}
	if err == nil && a.Error != "" {
		err = errors.New(a.Error)
	}
	if err != nil {
		closeAll(files)
		return a, nil, err
	}
	return a, files, nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
