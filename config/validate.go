package config

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/internal/hosts"
	"github.com/ohfw/ohfw/internal/suggest"
)

// Validate returns an [*Error] for the first setting that cannot work. [Load]
// has already done it; call it on settings that were changed in Go.
func (s Settings) Validate() error {
	if fault := s.validate(); fault != nil {
		return fault
	}
	return nil
}

func (s Settings) validate() *Error {
	const positive = "must be above zero"
	n := s.NATS
	return cmp.Or(
		oneOf(dotted("core.file_store"), s.Core.FileStore, StoreLocal, StoreMemory, StoreNATS),
		need("core.file_store_path", s.Core.FileStore != StoreLocal || s.Core.FileStorePath != "", "must name a folder for the local store"),
		need("core.file_store", s.Core.FileStore != StoreNATS || n.URL != "", `is "nats", so set url under [nats]`),
		need("core.max_iterations", s.Core.MaxIterations > 0, positive),
		s.EventStream.validate(),
		oneOf(dotted("condenser.type"), s.Condenser.Type, CondenserNoop, CondenserRecent, CondenserLLM),
		need("condenser.max_size", s.Condenser.MaxSize >= 2, "must be at least 2"),
		need("condenser.keep_first", s.Condenser.KeepFirst < s.Condenser.MaxSize/2 || s.Condenser.Type == CondenserNoop,
			"must be under half of max_size, or condensing would free nothing"),
		need("condenser.max_event_length", s.Condenser.MaxEventLength > 0, positive),
		need("sandbox.timeout", s.Sandbox.Timeout > 0, positive),
		need("sandbox.network", s.Sandbox.Network == true || s.Sandbox.Network == false || s.Sandbox.Network == NetworkAsk, `must be true, false or "ask"`),
		need("sandbox.max_processes", s.Sandbox.MaxProcesses > 0, positive),
		need("sandbox.max_programs", s.Sandbox.MaxPrograms > 0, positive),
		need("sandbox.max_memory", s.Sandbox.MaxMemory == 0 || s.Sandbox.MaxMemory >= 16<<20, "must be at least 16MiB, or 0 for no limit"),
		s.Sandbox.validateHosts(),
		s.validateSecrets(),
		s.Sandbox.validateVariables(),
		need("server.address", isHostPort(s.Server.Address), `must be a host and a port, such as "127.0.0.1:8420"`),
		need("server.token", s.Server.Token == "" || !tooShort(s.Server.Token),
			fmt.Sprintf("must have at least %d characters; leave it out to have one made", minSecret)),
		need("nats.replicas", n.Replicas >= 1 && n.Replicas <= 5, "must be from 1 to 5"),
		need("nats.prefix", bareKey.MatchString(n.Prefix), "must have only letters, digits, - and _"),
		need("nats.tls_cert", n.TLSCert == "" || n.TLSKey != "", "needs tls_key too"),
		need("nats.tls_key", n.TLSKey == "" || n.TLSCert != "", "needs tls_cert too"),
		need("nats.password", n.Password == "" || n.User != "", "needs user too"),
		need("nats.lease_timeout", n.LeaseTimeout > 0, positive),
		need("nats.outage_timeout", n.OutageTimeout > 0, positive),
	)
}

func (s Sandbox) validateHosts() *Error {
	for i, host := range s.Hosts {
		if err := hosts.Check(host); err != nil {
			return dotted("sandbox.hosts").fault("has an entry, number %d, that %v", i+1, err)
		}
	}
	return nil
}

func need(name string, ok bool, problem string) *Error {
	if ok {
		return nil
	}
	return dotted(name).fault("%s", problem)
}

func oneOf(k key, value string, known ...string) *Error {
	if slices.Contains(known, value) {
		return nil
	}
	return k.fault("has an unknown value%s", choices(value, known))
}

// choices ends a message about a name that is not among known, without repeating the name.
func choices(name string, known []string) string {
	if near := suggest.Closest(name, known); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	if len(known) == 0 {
		return ""
	}
	shown := make([]string, min(len(known), 20))
	for i := range shown {
		shown[i] = key{known[i]}.String()
	}
	return "; choose from " + strings.Join(shown, ", ")
}

func isHostPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	return err == nil
}

func (e EventStream) validate() *Error {
	k := dotted("event_stream.subscribers")
	for i, name := range e.Subscribers {
		if fault := oneOf(k.at(i), name, SubscriberAgent, SubscriberRuntime, SubscriberMemory, "server", "main"); fault != nil {
			return fault
		}
	}
	if !e.Has(SubscriberRuntime) {
		return k.fault("must include %q: without it no action would ever be answered", SubscriberRuntime)
	}
	return need("event_stream.shutdown_timeout", e.ShutdownTimeout > 0, "must be above zero")
}

func (s Settings) validateSecrets() *Error {
	known := slices.Sorted(maps.Keys(s.Secrets))
	for _, name := range known {
		if tooShort(s.Secrets[name]) {
			return key{"secrets", name}.fault("is under %d characters, too short to mask without hiding ordinary text; "+
				"use a longer one, or set it in sandbox.runtime_startup_env_vars if it need not be hidden", minSecret)
		}
	}
	for i, name := range s.Sandbox.Secrets {
		if _, ok := s.Secrets[name]; !ok {
			return dotted("sandbox.secrets").at(i).fault("must be the name of an entry of [secrets]%s", choices(name, known))
		}
	}
	return nil
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func (s Sandbox) validateVariables() *Error {
	const problem = "must be a variable's name: letters, digits and _"
	notName := func(name string) bool { return !variableName.MatchString(name) }
	if i := slices.IndexFunc(s.Env, notName); i >= 0 {
		return dotted("sandbox.env").at(i).fault("%s (to give it a value, use runtime_startup_env_vars)", problem)
	}
	if i := slices.IndexFunc(s.Secrets, notName); i >= 0 {
		return dotted("sandbox.secrets").at(i).fault("%s", problem)
	}
	for _, name := range slices.Sorted(maps.Keys(s.RuntimeStartupEnvVars)) {
		if notName(name) {
			return dotted("sandbox.runtime_startup_env_vars").with(name).fault("%s", problem)
		}
	}
	return nil
}
