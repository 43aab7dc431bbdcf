package config

import "strings"

// readTokenFile sets the token from its file, if the store needs it.
func (s *Settings) readTokenFile() *Error {
	n, key := &s.NATS, dotted("nats.token_file")
	if n.TokenFile == "" || s.Core.FileStore != StoreNATS {
		return nil
	}
	if n.Token != "" {
		return key.fault("cannot go with nats.token; set only one of them")
	}
	data, fault := readLimited(n.TokenFile)
	if fault != nil {
		return key.fault("names %s: %s", n.TokenFile, strings.TrimPrefix(fault.Cause, "cannot read settings: "))
	}
	words := strings.Fields(string(data))
	if len(words) != 1 {
		return key.fault("names %s, which must hold the token and nothing else", n.TokenFile)
	}
	n.Token = words[0]
	return nil
}
