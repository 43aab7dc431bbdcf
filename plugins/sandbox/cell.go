package sandbox

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
)

// namespaces is what the sandbox has learned of whether this machine lets it make them.
type namespaces struct {
	mu      sync.Mutex
	work    bool
	refusal error
}

var errTurnedOff = errors.New("[sandbox] namespaces is false")

// enterCell returns the cell for a process, or nil where there are no namespaces.
// Unless it starts a process there, the caller must leave it.
func (s *Sandbox) enterCell(o Options) (*cell, error) {
	if s.networkFor(o, true) != networkProxied {
		if o.Bare || o.Apart != "" || o.Session == "" {
			return s.newCell(nil)
		}
		return s.sessionCell(o.Session, nil)
	}
	if o.Session == "" {
		return s.newCell(s.gate(""))
	}
	return s.sessionCell(o.Session, s.gate(o.Session))
}

func (s *Sandbox) sessionCell(id string, g *gate) (_ *cell, err error) {
	s.mu.Lock()
	state := s.session(id)
	s.mu.Unlock()
	state.entering.Lock()
	defer state.entering.Unlock()
	if !state.cell.join() {
		state.cell, err = s.newCell(g)
	}
	return state.cell, err
}

// newCell falls back on Landlock alone only if namespaces have never worked, and the machine refuses them.
func (s *Sandbox) newCell(g *gate) (*cell, error) {
	n := &s.namespaces
	n.mu.Lock()
	refused := n.refusal != nil
	n.mu.Unlock()
	if refused {
		return nil, nil
	}
	c, err := startCell(g)
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case err == nil:
		n.work = true
		return c, nil
	case n.work || isShortage(err):
		return nil, fmt.Errorf("the sandbox could not make its namespaces; the machine may be out of processes, files or memory: %w", err)
	}
	n.refusal = err
	return nil, nil
}

func isShortage(err error) bool {
	return errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// whyNoNamespaces returns nil if processes get namespaces. It tries to make some, if that is not known yet.
func (s *Sandbox) whyNoNamespaces() error {
	n := &s.namespaces
	n.mu.Lock()
	known := n.work || n.refusal != nil
	n.mu.Unlock()
	if !known {
		c, err := s.newCell(nil)
		if err != nil {
			return err
		}
		c.leave()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.refusal
}
