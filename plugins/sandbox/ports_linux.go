package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// ports joins a cell's loopback ports to the machine's. A server in the cell gets the same port
// on the machine, for the user. A port of the machine's appears in the cell once it is allowed.
type ports struct {
	cell   *cell
	gate   *gate
	awake  chan struct{}
	always atomic.Bool // no call to listen will wake it

	mu          sync.Mutex
	diagnostics *os.File              // of the cell's network
	inside      map[uint16]netip.Addr // the cell's listeners, as last seen
	exported    map[uint16]net.Listener
	imported    map[netip.AddrPort]net.Listener
}

// maxExported bounds the machine's ports that one cell takes.
const maxExported = 64

func watchPorts(c *cell, g *gate, diagnostics *os.File) *ports {
	p := &ports{
		cell:        c,
		gate:        g,
		diagnostics: diagnostics,
		awake:       make(chan struct{}, 1),
		exported:    map[uint16]net.Listener{},
		imported:    map[netip.AddrPort]net.Listener{},
	}
	go p.watch()
	return p
}

func (p *ports) wake() {
	select {
	case p.awake <- struct{}{}:
	default:
	}
}

// keepLooking is for a process whose calls cannot be held. The allowed ports cannot wait for a call either.
func (p *ports) keepLooking() {
	p.always.Store(true)
	p.wake()
	for port, addr := range machineListeners() {
		if p.gate.opensLoopback(port) {
			p.bringIn(netip.AddrPortFrom(addr, port), addr)
		}
	}
}

// watch looks at the cell's listeners after each call to listen. The kernel tells nobody
// when one closes, so it goes on looking, once a second, while any port is joined.
func (p *ports) watch() {
	defer p.diagnostics.Close()
	var next <-chan time.Time
	pause := time.Second
	for {
		select {
		case <-p.cell.life.Done():
			return
		case <-p.awake:
			pause = time.Millisecond // The call has only just been let through.
		case <-next:
			pause = min(4*pause, time.Second)
		}
		next = nil
		inUse := p.look()
		if inUse || pause < time.Second || p.always.Load() {
			next = time.After(pause)
		}
	}
}

// look exports the cell's servers, and frees the ports of servers that have gone. It reports whether any port is joined.
func (p *ports) look() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.imported) > 0 {
		outside := machineListeners()
		for address, listener := range p.imported {
			if !outside[address.Port()].IsValid() {
				_ = listener.Close()
				delete(p.imported, address)
			}
		}
	}
	p.inside = listeners(p.diagnostics)
	delete(p.inside, proxyPort)
	for address := range p.imported {
		delete(p.inside, address.Port())
	}
	for port, listener := range p.exported {
		if !p.inside[port].IsValid() {
			_ = listener.Close()
			delete(p.exported, port)
		}
	}
	for port, addr := range p.inside {
		if p.exported[port] == nil && len(p.exported) < maxExported {
			p.export(netip.AddrPortFrom(addr, port))
		}
	}
	return len(p.inside)+len(p.imported) > 0
}

func (p *ports) export(server netip.AddrPort) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", server.Port()))
	if err != nil {
		if listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return
		}
		const moved = "[Port %d is taken on the user's machine, so they reach this session's server at %s.]"
		p.gate.remark(fmt.Sprintf(moved, server.Port(), listener.Addr()))
	}
	p.exported[server.Port()] = listener
	go relay(p.cell.life, listener, func() (net.Conn, error) { return p.cell.dial(server.String()) })
}

// connecting returns when a process may go on to connect. If it wants a server on the
// machine's loopback interface, and the user has not refused that, the server is in the cell by then.
func (p *ports) connecting(ctx context.Context, to netip.AddrPort) {
	const dns = 53 // Resolvers try it over UDP, and are of no use in a cell.
	port := to.Port()
	if !to.Addr().IsLoopback() && !to.Addr().IsUnspecified() || port == proxyPort || port == dns {
		return
	}
	to = netip.AddrPortFrom(reachable(to.Addr()), port)
	if p.has(to) {
		return
	}
	p.look() // The cell may have a new server there. Or the machine's may stand for one that has gone.
	if p.has(to) {
		return
	}
	server, listening := machineListeners()[port]
	if !listening {
		return
	}
	// A held call cannot be interrupted. So if the user must think, the connection waits instead.
	brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	if p.gate.permitLoopback(brief, port) || brief.Err() != nil {
		p.bringIn(to, server)
	}
}

func (p *ports) has(address netip.AddrPort) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inside[address.Port()].IsValid() || p.imported[address] != nil
}

// bringIn makes an address in the cell lead to the machine's server on the same port, if that is allowed.
func (p *ports) bringIn(address netip.AddrPort, server netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	listener, err := p.cell.listen(address.String())
	if err != nil { // Somebody listens there already.
		return
	}
	p.imported[address] = listener
	p.wake()
	go relay(p.cell.life, listener, func() (net.Conn, error) {
		if !p.gate.permitLoopback(p.cell.life, address.Port()) {
			p.shutOut(address, listener)
			return nil, errNotAllowed
		}
		return net.Dial("tcp", netip.AddrPortFrom(server, address.Port()).String())
	})
}

func (p *ports) shutOut(address netip.AddrPort, listener net.Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = listener.Close()
	if p.imported[address] == listener {
		delete(p.imported, address)
	}
}

// reachable returns the loopback address that stands for "any address".
func reachable(addr netip.Addr) netip.Addr {
	switch {
	case !addr.IsUnspecified():
		return addr
	case addr.Is4():
		return loopback4
	}
	return netip.IPv6Loopback()
}
