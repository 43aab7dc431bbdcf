package browser

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/chromedp/cdproto/browser"
)

const (
	incoming       = "downloads"  // in the browser's temporary folder
	downloadFolder = ".downloads" // in the workspace
	// maxTransfer bounds one upload, and all of a browser's downloads together.
	maxTransfer = 1 << 30
	// downloadCost counts towards maxTransfer for each download, to bound their number.
	downloadCost = 1 << 20
)

type download struct {
	name     string
	began    time.Time
	received float64
	saving   bool
}

// expectDownload makes the next settle wait for a download to begin.
func (b *chromium) expectDownload() {
	b.update(func() { b.active.pending[incoming] = time.Now().Add(beginWait) })
}

func (b *chromium) beginDownload(e browser.EventDownloadWillBegin) {
	b.downloads[e.GUID] = &download{name: e.SuggestedFilename, began: time.Now()}
	b.received += downloadCost
	b.active.loading = time.Time{}
	delete(b.active.pending, incoming)
}

func (b *chromium) continueDownload(e browser.EventDownloadProgress) {
	d := b.downloads[e.GUID]
	if d == nil || d.saving {
		return
	}
	b.received += e.ReceivedBytes - d.received
	d.received = e.ReceivedBytes
	switch {
	case b.received > maxTransfer:
		post(b.root, browser.CancelDownload, browser.CancelDownloadParams{GUID: e.GUID, BrowserContextID: b.profile})
		b.noteLocked("The download of %.100q was cancelled: a session may download %d GiB.", d.name, maxTransfer>>30)
		delete(b.downloads, e.GUID)
	case e.State == "canceled":
		b.noteLocked("The download of %.100q failed.", d.name)
		delete(b.downloads, e.GUID)
	case e.State == "completed":
		d.saving = true
		b.workers.Go(func() {
			if saved, err := b.save(e.GUID, d.name); err != nil {
				b.note("The download of %.100q was not saved: %v", d.name, err)
			} else {
				b.note("Downloaded to %q in the workspace.", saved)
			}
			b.update(func() { delete(b.downloads, e.GUID) })
		})
	}
}

// save moves a finished download into the workspace, never over another file.
func (b *chromium) save(guid, name string) (string, error) {
	if b.files.refusal != nil {
		return "", b.files.refusal
	}
	from, _, err := openIn(b.program.TempDir, filepath.Join(incoming, guid))
	if err != nil {
		return "", err
	}
	defer from.Close()
	if root, err := os.OpenRoot(b.program.TempDir); err == nil {
		_, _ = root.Remove(filepath.Join(incoming, guid)), root.Close()
	}
	name = cmp.Or(strings.TrimLeft(filepath.Base(name), "./"), "download")
	for n, unused := 2, name; ; n++ {
		saved := filepath.Join(downloadFolder, unused)
		if err := copyInto(b.files.dir, saved, from); !errors.Is(err, fs.ErrExist) || n > maxTransfer/downloadCost {
			return saved, err
		}
		stem, _, _ := strings.Cut(name, ".")
		unused = fmt.Sprintf("%s-%d%s", stem, n, name[len(stem):])
	}
}

// stage copies workspace files to where Chromium can read them.
func (b *chromium) stage(paths []string) ([]string, error) {
	staged := make([]string, len(paths))
	for i, path := range paths {
		from, info, err := b.files.open(path)
		if err != nil {
			return nil, err
		}
		name := filepath.Join("upload-"+rand.Text(), filepath.Base(path))
		if info.IsDir() || info.Size() > maxTransfer {
			err = fmt.Errorf("%.200q is not a file of up to %d GiB", path, maxTransfer>>30)
		} else {
			err = copyInto(b.program.TempDir, name, from)
		}
		if _ = from.Close(); err != nil {
			return nil, err
		}
		staged[i] = filepath.Join(b.program.TempDir, name)
	}
	return staged, nil
}

// copyInto makes a new file in a folder of dir.
func copyInto(dir, name string, from io.Reader) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// A link, even one within dir, would let a page plant files in a place such as .git.
	folder := filepath.Dir(name)
	made := root.Mkdir(folder, 0o777)
	if info, err := root.Lstat(folder); err != nil || !info.IsDir() {
		return fmt.Errorf("%s must be a folder, and not a link, in %s: %v", folder, dir, made)
	}
	to, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, io.LimitReader(from, maxTransfer))
	if err = errors.Join(err, to.Close()); err != nil {
		_ = root.Remove(name)
	}
	return err
}
