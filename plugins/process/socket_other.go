//go:build !unix

package process

import (
	"net"
	"os"

	"github.com/ohfw/ohfw/plugins/internal/guest"
)

func socketPair() (*net.UnixConn, *os.File, error) {
	return nil, nil, guest.Crashed(`process plugins need Linux or macOS; build it with runtime = "wasm"`)
}

func rightsTo(*os.File) []byte { return nil }
