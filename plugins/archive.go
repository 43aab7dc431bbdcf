package plugins

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/ohfw/ohfw/internal/plain"
)

// An archive may expand to archiveRatio times its size, within these bounds.
const (
	archiveRatio    = 100
	minArchiveBytes = 16 << 20
	maxArchiveBytes = 1 << 30
	maxArchiveFiles = 10_000
	maxArchiveDepth = 32
)

const packRemedy = "pack only " + manifestFile + " and the entry"

// unpack extracts a .tar.gz into dir, and returns the folder with the manifest:
// dir itself or the one folder in it that has one.
func unpack(ctx context.Context, archive, dir string) (string, error) {
	file, err := os.Open(archive)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	if err := extract(ctx, file, root, min(max(info.Size()*archiveRatio, minArchiveBytes), maxArchiveBytes)); err != nil {
		return "", errors.New(plain.Line(err.Error(), maxLine))
	}
	if _, err := root.Stat(manifestFile); err == nil {
		return dir, nil
	}
	found, _ := fs.Glob(root.FS(), "*/"+manifestFile)
	if len(found) != 1 {
		return "", fmt.Errorf("the archive must hold one %s, at its top or in one folder, and holds %d", manifestFile, len(found))
	}
	return filepath.Join(dir, path.Dir(found[0])), nil
}

// extract writes regular files only, at most limit bytes of them.
func extract(ctx context.Context, archive io.Reader, root *os.Root, limit int64) error {
	expanded, err := gzip.NewReader(archive)
	if err != nil {
		return errors.New("it is not a .tar.gz; name a plugin's folder, or pack it with `tar -czf`")
	}
	bomb := fmt.Errorf("it expands to more than %d MiB or %d files, the limit for an archive of its size; %s", limit>>20, maxArchiveFiles, packRemedy)
	bounded := &io.LimitedReader{R: expanded, N: limit}
	files := tar.NewReader(bounded)
	for count := 0; ctx.Err() == nil; count++ {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			// The checksum is at the very end.
			if _, err = io.Copy(io.Discard, bounded); err == nil && bounded.N > 0 {
				return nil
			}
		}
		if err == nil && header != nil {
			// Sizes count apart from bytes read, because a sparse file's holes are not read.
			if limit -= max(header.Size, 0); limit < 0 || count == maxArchiveFiles {
				return bomb
			}
			err = extractOne(root, header, files)
		}
		switch {
		case bounded.N == 0:
			return bomb
		case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, tar.ErrHeader), errors.Is(err, gzip.ErrChecksum):
			return fmt.Errorf("it is damaged or is not a .tar.gz (%v); fetch or pack it again", err)
		case err != nil:
			return err
		}
	}
	return context.Cause(ctx)
}

func extractOne(root *os.Root, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name := path.Clean(header.Name)
	if !isLocal(name) || strings.Count(name, "/") > maxArchiveDepth {
		return fmt.Errorf("the path %.200q leaves the plugin's folder or is not a plain path; %s", header.Name, packRemedy)
	}
	target := header.Linkname
	switch header.Typeflag {
	case tar.TypeDir:
		return nil
	case tar.TypeSymlink, tar.TypeLink:
		if header.Typeflag == tar.TypeSymlink && !path.IsAbs(target) {
			target = path.Join(path.Dir(name), target)
		}
		if !isLocal(target) {
			return fmt.Errorf("the link %.200q leads to %.200q, outside the plugin's folder; %s", name, header.Linkname, packRemedy)
		}
		if header.Typeflag == tar.TypeSymlink {
			return nil // Nothing that is installed may be one.
		}
		return errors.Join(root.MkdirAll(path.Dir(name), 0o700), root.Link(target, name))
	case tar.TypeReg, tar.TypeGNUSparse:
	default:
		return fmt.Errorf("%.200q is a device or another special file; %s", name, packRemedy)
	}
	if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("it holds %.200q twice; pack it again", name)
	} else if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
