package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// cell is a set of user, mount, PID and IPC namespaces, and perhaps a network namespace.
// A session's commands and browser share one. It ends when its last process has left.
type cell struct {
	helper  *exec.Cmd
	control *line
	life    context.Context
	end     func()
	ports   *ports // nil unless it has a network of its own
	users   atomic.Int32
}

// startCell starts a helper in new namespaces. With a gate, they include the network.
func startCell(g *gate) (*cell, error) {
	control, theirs, err := linePair()
	if err != nil {
		return nil, err
	}
	cmd := cellJob.Command(context.Background(), strconv.FormatBool(g != nil))
	cmd.Dir, cmd.Env, cmd.ExtraFiles = "/", []string{"GOMAXPROCS=1"}, []*os.File{theirs}
	err = startInNamespaces(cmd, g != nil)
	_ = theirs.Close()
	if err != nil {
		return nil, errors.Join(err, control.Close())
	}
	life, cancel := context.WithCancel(context.Background())
	c := &cell{helper: cmd, control: control, life: life}
	c.users.Store(1)
	c.end = sync.OnceFunc(func() {
		cancel()
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // This returns only when all in the cell are gone.
		_ = control.Close()
	})
	_ = control.SetReadDeadline(time.Now().Add(orderTimeout))
	if _, _, err = control.receiveAnswer(); err == nil && g != nil {
		err = c.connect(g)
	}
	if err != nil {
		c.end()
		return nil, err
	}
	_ = control.SetReadDeadline(time.Time{})
	go func() { // The helper says no more, so this returns when it has died.
		_, _ = control.Read(make([]byte, 1))
		c.end()
	}()
	return c, nil
}

// orderTimeout bounds the wait for a helper, on a machine that is very busy.
const orderTimeout = time.Minute

// startInNamespaces keeps the user's own ids. Root keeps those of everybody, if it may.
func startInNamespaces(cmd *exec.Cmd, ownNetwork bool) error {
	attributes := &syscall.SysProcAttr{
		Setsid:      true,
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE},
	}
	if ownNetwork {
		attributes.Cloneflags |= unix.CLONE_NEWNET
	}
	const mapsAnyID = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	if caps, err := capabilities(); err == nil && caps&mapsAnyID == mapsAnyID {
		attributes.UidMappings = sameIDs("/proc/self/uid_map")
		attributes.GidMappings = sameIDs("/proc/self/gid_map")
	}
	cmd.SysProcAttr = attributes
	return cmd.Start()
}

// sameIDs maps each id that the host knows to itself.
func sameIDs(mapFile string) (ids []syscall.SysProcIDMap) {
	text, _ := os.ReadFile(mapFile)
	for row := range strings.Lines(string(text)) {
		var first, outside, count int
		if _, err := fmt.Sscan(row, &first, &outside, &count); err == nil {
			ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: count})
		}
	}
	return ids
}

// connect gives a cell's network its proxy, and its ports their other ends.
func (c *cell) connect(g *gate) error {
	listener, err := c.listen(proxyAddress)
	if err != nil {
		return err
	}
	serveProxy(c.life, listener, g)
	files, err := c.do(order{Diagnose: true})
	if err != nil {
		return err
	}
	c.ports = watchPorts(c, g, files[0])
	return nil
}

// join adds a user, unless the cell has ended.
func (c *cell) join() bool {
	for c != nil && c.life.Err() == nil {
		users := c.users.Load()
		if users == 0 {
			break
		}
		if c.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
	return false
}

// leave ends the cell if nobody else uses it.
func (c *cell) leave() {
	if c != nil && c.users.Add(-1) == 0 {
		c.end()
	}
}

// give sends an order, and returns its first answer. The caller closes the line.
func (c *cell) give(o order, files ...*os.File) (*line, answer, []*os.File, error) {
	l, theirs, err := linePair()
	if err != nil {
		return nil, answer{}, nil, err
	}
	_ = l.SetDeadline(time.Now().Add(orderTimeout))
	err = c.control.sendFiles(append([]*os.File{theirs}, files...)...)
	_ = theirs.Close()
	if err == nil {
		err = l.send(o)
	}
	var a answer
	if err == nil {
		a, files, err = l.receiveAnswer()
	}
	if err != nil {
		return nil, a, nil, errors.Join(err, l.Close())
	}
	_ = l.SetDeadline(time.Time{})
	return l, a, files, nil
}

// do is give for an order with one answer.
func (c *cell) do(o order, files ...*os.File) ([]*os.File, error) {
	l, _, files, err := c.give(o, files...)
	if err != nil {
		return nil, err
	}
	_ = l.Close()
	return files, nil
}

// listen returns a listener on the cell's network.
func (c *cell) listen(address string) (net.Listener, error) {
	files, err := c.do(order{Listen: address})
	if err != nil {
		return nil, err
	}
	defer closeAll(files)
	return net.FileListener(files[0])
}

// dial connects to a server on the cell's network.
func (c *cell) dial(address string) (net.Conn, error) {
	files, err := c.do(order{Dial: address})
	if err != nil {
		return nil, err
	}
	defer closeAll(files)
	return net.FileConn(files[0])
}
