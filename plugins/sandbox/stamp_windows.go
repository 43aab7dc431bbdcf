package sandbox

import "os"

// stamp returns a fingerprint without reading the file.
func stamp(path string) fingerprint {
	info, err := os.Stat(path)
	if err != nil {
		return fingerprint{}
	}
	return fingerprint{info.Mode(), info.Size(), uint64(info.ModTime().UnixNano())}
}
