package compiler

import (
	"archive/zip"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strconv"

	"github.com/tetratelabs/wazero"

	"github.com/ohfw/ohfw/plugins/wasm/internal/meter"
)

// An archive is a zip file of these parts, which are not compressed.
//
// wazero validates all of a module before it looks for native code, which takes longer than
// the rest of a start. So where there is native code, the archive has only the module's outline.
const (
	partModule   = "module"
	partImage    = "image"
	partOverhead = "overhead"
	partCode     = "code"
)

func writeArchive(w io.Writer, metered meter.Module, code []byte) error {
	module := metered.Code
	if code != nil {
		module = metered.Outline()
	}
	archive := zip.NewWriter(w)
	for name, data := range map[string][]byte{
		partModule:   module,
		partImage:    metered.Image,
		partOverhead: strconv.AppendInt(nil, metered.Overhead, 10),
		partCode:     code,
	} {
		part, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
		if err != nil {
			return err
		}
		if _, err := part.Write(data); err != nil {
			return err
		}
	}
	return archive.Close()
}

// Module is a module that is ready to be instantiated.
type Module struct {
	wazero.CompiledModule
	// Image and Overhead are as in [meter.Module].
	Image    []byte
	Overhead int64
}

// Load takes a module from an archive that was made by a runtime with the same ID.
// It fails if the archive is damaged, and may then be called again.
func (r *Runtime) Load(data io.ReaderAt, size int64) (Module, error) {
	archive, err := zip.NewReader(data, size)
	if err != nil {
		return Module{}, err
	}
	if slices.ContainsFunc(archive.File, func(f *zip.File) bool { return f.UncompressedSize64 > uint64(size) }) {
		return Module{}, zip.ErrFormat
	}
	module, errModule := fs.ReadFile(archive, partModule)
	image, errImage := fs.ReadFile(archive, partImage)
	number, errNumber := fs.ReadFile(archive, partOverhead)
	overhead, errOverhead := strconv.ParseInt(string(number), 10, 64)
	code, errCode := openChecked(archive, partCode)
	if err := errors.Join(errModule, errImage, errNumber, errOverhead, errCode); err != nil {
		return Module{}, err
	}
	compiled, err := r.adopt(module, code)
	return Module{compiled, image, overhead}, err
}

// openChecked returns a part once its checksum has held, without keeping it in memory.
// An empty part is nil.
func openChecked(archive *zip.Reader, name string) (io.Reader, error) {
	i := slices.IndexFunc(archive.File, func(f *zip.File) bool { return f.Name == name })
	if i < 0 {
		return nil, fs.ErrNotExist
	}
	part, err := archive.File[i].Open()
	if err != nil {
		return nil, err
	}
	defer part.Close()
	size, err := io.Copy(io.Discard, part)
	if err != nil || size == 0 {
		return nil, err
	}
	return archive.File[i].OpenRaw()
}
