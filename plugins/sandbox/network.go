package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ohfw/ohfw/internal/hosts"
)

// network is how a process reaches other machines.
type network int

const (
	networkCut     network = iota
	networkOpen            // as the host does
	networkProxied         // from a network of its session's own, through the proxy
	networkAsked           // as the host does, once the user has allowed all of it
)

func (s *Sandbox) networkFor(o Options, inCell bool) network {
	switch {
	case s.config.NoNetwork || o.Bare && !o.Network:
		return networkCut
	case s.config.OpenNetwork || o.Apart != "":
		return networkOpen
	case inCell:
		return networkProxied
	}
	return networkAsked
}

// Proxy returns the address of the proxy through which a process with these
// options reaches other machines, or "" if it needs none.
func (s *Sandbox) Proxy(o Options) string {
	if s.Confines() && !o.Unconfined && s.networkFor(o, true) == networkProxied && s.whyNoNamespaces() == nil {
		return "http://" + proxyAddress
	}
	return ""
}

// Question asks whether a session's processes may reach a host.
type Question struct {
	// Host is a name, an address, either with a port, or [WholeNetwork]. It is fit for [Config.Hosts].
	Host string
	// Name, if set, is an allowed name that leads to Host, which is then a private address.
	Name string
}

// WholeNetwork is the Host of the one [Question] that is asked where there are no namespaces.
const WholeNetwork = "the whole network"

// ErrNobodyToAsk is what [Config.Ask] returns if no user could answer.
var ErrNobodyToAsk = errors.New("there is nobody to ask")

// gate decides what one session's processes reach.
type gate struct {
	box     *Sandbox
	session string

	mu        sync.Mutex
	waiting   int                  // the connections that await an answer
	questions map[string]*question // by host; those that are open or answered
	open      []string             // the hosts of those that are open
	remarks   []string             // for the next observation
}

type question struct {
	answered chan struct{}
	allowed  bool
	refusal  string
	withdraw context.CancelFunc
}

// Limits on what a hostile page or command can make the host keep, and the user answer.
const (
	maxOpenQuestions = 16
	maxQuestions     = 1000
	maxRemarks       = 10
)

func (s *Sandbox) gate(session string) *gate {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.session(session)
	if state.gate == nil {
		state.gate = &gate{box: s, session: session, questions: map[string]*question{}}
	}
	return state.gate
}

// permit waits for the answer to a question, which is asked only once.
// The question stays open if ctx ends first, as the program will try again.
func (g *gate) permit(ctx context.Context, q Question) bool {
	g.mu.Lock()
	asked := g.questions[q.Host]
	if asked == nil && len(g.open) < maxOpenQuestions && len(g.questions) < maxQuestions {
		life, withdraw := context.WithCancel(context.Background())
		asked = &question{answered: make(chan struct{}), withdraw: withdraw}
		g.questions[q.Host] = asked
		g.open = append(g.open, q.Host)
		go g.ask(life, q, asked)
	}
	g.waiting++
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.waiting--
	}()
	if asked == nil {
		g.remark("[The sandbox refused a connection to " + q.Host + ", because there have been too many questions about hosts.]")
		return false
	}
	select {
	case <-asked.answered:
	case <-ctx.Done():
		return false
	}
	if !asked.allowed && asked.refusal != "" {
		g.remark(asked.refusal)
	}
	return asked.allowed
}

// withdraw takes back the open questions, once no process is left that could want an answer.
func (g *gate) withdraw() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, host := range g.open {
		g.questions[host].withdraw()
	}
}

func (g *gate) ask(life context.Context, q Question, asked *question) {
	defer close(asked.answered)
	defer asked.withdraw()
	err := ErrNobodyToAsk
	if ask := g.box.config.Ask; ask != nil {
		asked.allowed, err = ask(life, g.session, q)
	}
	asked.allowed = asked.allowed && err == nil
	if life.Err() == nil {
		asked.refusal = q.refusal(err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open = slices.DeleteFunc(g.open, func(host string) bool { return host == q.Host })
	if err != nil { // The user has not said no.
		delete(g.questions, q.Host)
	}
}

// refusal tells the model, and through it the user, why a connection failed and what would allow it.
func (q Question) refusal(err error) string {
	what, remedy := "a connection to "+q.Host, "--allow-host "+q.Host+", or all of the network with --network"
	if q.Name != "" {
		what += ", the private address of " + q.Name
	}
	if q.Host == WholeNetwork {
		what, remedy = "the use of the network, loopback included", "--network; this machine's sandbox cannot open single hosts"
	}
	switch {
	case err == nil:
		return "[The sandbox refused " + what + ", because the user did not allow it.]"
	case errors.Is(err, ErrNobodyToAsk):
		return "[The sandbox refused " + what + ", as there is nobody to ask. The user can allow it with " + remedy + ".]"
	}
	return fmt.Sprintf("[The sandbox refused %s: %.300v]", what, err)
}

// permitLoopback decides a port of the machine itself, under any of its names.
func (g *gate) permitLoopback(ctx context.Context, port uint16) bool {
	return g.opensLoopback(port) || g.permit(ctx, Question{Host: fmt.Sprint("localhost:", port)})
}

func (g *gate) opensLoopback(port uint16) bool {
	rules, text := g.box.openHosts(), strconv.Itoa(int(port))
	opens := func(addr netip.Addr) bool { return rules.AllowAddress("localhost", text, addr) }
	return opens(loopback4) || opens(netip.IPv6Loopback())
}

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

var errNotAllowed = errors.New("it is not allowed")

// addresses returns those of a host that the session may reach. It asks before it looks a name
// up, since a name can itself carry data away.
func (g *gate) addresses(ctx context.Context, host, port string) ([]netip.Addr, error) {
	refusal := fmt.Errorf("%.300s: %w", net.JoinHostPort(host, port), errNotAllowed)
	number, ok := checkTarget(host, port)
	if !ok {
		return nil, refusal
	}
	rules := g.box.openHosts()
	if !isPrivate(host) && !rules.AllowHost(host, port) && !g.permit(ctx, Question{Host: host}) {
		return nil, refusal
	}
	found, err := g.box.lookup(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	open := slices.DeleteFunc(slices.Clone(found), func(addr netip.Addr) bool { return !rules.AllowAddress(host, port, addr.Unmap()) })
	if len(open) == 0 {
		open = g.permitPrivate(ctx, host, number, found)
	}
	if len(open) == 0 {
		return nil, refusal
	}
	return open, nil
}

// checkTarget refuses what is no single host, since the user's answer becomes a rule.
func checkTarget(host, port string) (number uint16, ok bool) {
	n, err := strconv.ParseUint(port, 10, 16)
	isOneHost := len(host) <= 253 && !strings.ContainsAny(host, "*/")
	return uint16(n), err == nil && isOneHost && hosts.Check(net.JoinHostPort(host, port)) == nil
}

// isPrivate reports whether a host is plainly not on the internet.
func isPrivate(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && !hosts.IsPublic(addr)
}

// permitPrivate asks about one port of a host's private addresses, and returns those that it opens.
func (g *gate) permitPrivate(ctx context.Context, host string, port uint16, found []netip.Addr) []netip.Addr {
	first := slices.MinFunc(found, netip.Addr.Compare).Unmap()
	if isPrivate(host) && first.IsLoopback() {
		if !g.permitLoopback(ctx, port) {
			return nil
		}
		return slices.DeleteFunc(found, func(addr netip.Addr) bool { return !addr.IsLoopback() })
	}
	q := Question{Host: netip.AddrPortFrom(first, port).String()}
	if !isPrivate(host) {
		q.Name = host
	}
	if !g.permit(ctx, q) {
		return nil
	}
	return []netip.Addr{first}
}

// dial connects to the very addresses that were allowed.
func (g *gate) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	host, port, _ := net.SplitHostPort(address)
	addrs, err := g.addresses(ctx, hosts.Canonical(host), port)
	dialer := net.Dialer{Timeout: 10 * time.Second}
	for _, addr := range addrs {
		if conn, err = dialer.DialContext(ctx, network, net.JoinHostPort(addr.Unmap().String(), port)); err == nil {
			break
		}
	}
	return conn, err
}

func (g *gate) remark(text string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.remarks) < maxRemarks && !slices.Contains(g.remarks, text) {
		g.remarks = append(g.remarks, text)
	}
}

// gateOf returns a session's gate, or an empty one if it has none yet.
func (s *Sandbox) gateOf(session string) *gate {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state := s.sessions[session]; state != nil && state.gate != nil {
		return state.gate
	}
	return &gate{}
}

// Asking reports whether a connection of the session waits for the user's answer.
func (s *Sandbox) Asking(session string) bool {
	g := s.gateOf(session)
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.waiting > 0
}

// NetworkReport returns lines for an observation: which connections were refused since
// the last report, and which await the user. It is "" if there is nothing to tell.
func (s *Sandbox) NetworkReport(session string) string {
	g := s.gateOf(session)
	g.mu.Lock()
	defer g.mu.Unlock()
	lines := g.remarks
	g.remarks = nil
	if len(g.open) > 0 {
		lines = append(lines, "[The user is being asked whether to allow "+strings.Join(g.open, ", ")+".]")
	}
	return strings.Join(lines, "\n")
}

// Allow opens further hosts to every session, as [Config.Hosts] does.
func (s *Sandbox) Allow(host ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.allowed = s.allowed.With(host...)
}

func (s *Sandbox) openHosts() hosts.Rules {
	s.readRegistries.Do(func() { s.Allow(s.registryHosts()...) })
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.allowed
}
