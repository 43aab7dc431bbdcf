//go:build !unix

package process

import (
	"net"
	"os"
)

func socketPair() (*net.UnixConn, *os.File, error) {
	return nil, nil, crashed(`process plugins need Linux or macOS; build it with runtime = "wasm"`)
}

func rightsTo(*os.File) []byte { return nil }
