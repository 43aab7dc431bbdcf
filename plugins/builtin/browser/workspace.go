package browser

import (
	"bytes"
	"errors"
	"fmt"
	"html"
	"io"
	"io/fs"
	"mime"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/chromedp/cdproto/fetch"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// maxFile bounds a file that a page loads from the workspace.
const maxFile = 64 << 20

// workspace is the only folder that pages may read. Chromium itself has no access
// to it: the host answers every file: request, and copies uploads and downloads.
type workspace struct {
	dir     string // without links
	refusal error  // why there is none
}

// local returns the name in the workspace of a path, which need not exist.
func (w workspace) local(path string) (string, error) {
	if w.refusal != nil {
		return "", w.refusal
	}
	name, inside := sandbox.Locate(w.dir, path)
	if !inside {
		return "", core.Errorf(core.ErrDenied, "%.200q leads outside the workspace, and the browser may use only files inside %s", path, w.dir)
	}
	return name, nil
}

// open opens a regular file or a folder. A link that is swapped in meanwhile cannot lead out.
func (w workspace) open(path string) (*os.File, fs.FileInfo, error) {
	name, err := w.local(path)
	if err != nil {
		return nil, nil, err
	}
	return openIn(w.dir, name)
}

func openIn(dir, name string) (*os.File, fs.FileInfo, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, nil, err
	}
	defer root.Close()
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, nil, fmt.Errorf("%.200q: %w", name, failure.Err)
	} else if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() && !info.IsDir() {
		_ = f.Close()
		return nil, nil, fmt.Errorf("%.200q is not a regular file", name)
	}
	return f, info, nil
}

// scheme does not match a host with a port.
var scheme = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*):(\d*[^\d/?#]|/|$)`)

// address returns the URL for what a user would type: a URL, a host or a path.
func (w workspace) address(text string) (string, error) {
	text = strings.TrimSpace(text)
	found := scheme.FindStringSubmatch(text)
	if found == nil {
		return w.guess(text)
	}
	switch name := strings.ToLower(found[1]); {
	case name == "http" || name == "https" || name == "data" || strings.EqualFold(text, "about:blank"):
		return name + text[len(name):], nil
	case name != "file":
		return "", core.Errorf(core.ErrDenied, "%.40s: addresses are not allowed; use http:, https:, data:, or a file in the workspace", name)
	}
	path, err := filePath(text)
	if err == nil {
		_, err = w.local(path)
	}
	return text, err
}

func (w workspace) guess(text string) (string, error) {
	if text == "" {
		return "", core.Errorf(core.ErrInvalidArguments, "the address is empty")
	}
	path, suffix := text, ""
	if _, err := os.Lstat(filepath.Join(w.dir, text)); err != nil {
		if i := strings.IndexAny(text, "?#"); i > 0 {
			path, suffix = text[:i], text[i:]
		}
	}
	_, err := os.Lstat(filepath.Join(w.dir, path))
	isPage := !strings.Contains(path, "/") && strings.HasPrefix(filepath.Ext(path), ".htm")
	if err == nil && w.refusal == nil || isPage || filepath.IsAbs(path) || path[0] == '.' {
		name, err := w.local(path)
		return (&url.URL{Scheme: "file", Path: filepath.Join(w.dir, name)}).String() + suffix, err
	}
	u, err := url.Parse("https://" + text)
	if err != nil {
		return "", core.Errorf(core.ErrInvalidArguments, "%.200q is neither a web address nor a file in the workspace", text)
	}
	if host := u.Hostname(); host == "localhost" || net.ParseIP(host).IsLoopback() {
		return "http://" + text, nil
	}
	return "https://" + text, nil
}

func filePath(address string) (string, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host != "" && u.Host != "localhost" || !filepath.IsAbs(u.Path) {
		return "", core.Errorf(core.ErrInvalidArguments, "%.200q is not a valid file: address; give file:///FULL/PATH, or a plain path", address)
	}
	return u.Path, nil
}

// serveFile answers a file: request, from whichever page, frame or worker.
func (b *chromium) serveFile(e fetch.EventRequestPaused) {
	b.serving <- struct{}{}
	defer func() { <-b.serving }()
	body, kind, err := b.files.read(e.Request.URL)
	if err == nil {
		post(b.root, fetch.FulfillRequest, fetch.FulfillRequestParams{
			RequestID: e.RequestID, ResponseCode: http.StatusOK, Body: body, ResponseHeaders: []*fetch.HeaderEntry{{Name: "Content-Type", Value: kind}},
		})
		return
	}
	b.note("A file was not loaded: %v", err)
	failure := fetch.FailRequestParams{RequestID: e.RequestID, ErrorReason: "Failed"}
	if errors.Is(err, core.ErrDenied) {
		failure.ErrorReason = "AccessDenied"
	}
	post(b.root, fetch.FailRequest, failure)
}

// read returns what a file: address shows, and its media type.
func (w workspace) read(address string) (body []byte, kind string, err error) {
	path, err := filePath(address)
	if err != nil {
		return nil, "", err
	}
	f, info, err := w.open(path)
	if err != nil {
		return nil, "", err
	}
	defer f.Close()
	if info.IsDir() {
		return listing(f, path), "text/html; charset=utf-8", nil
	}
	if info.Size() > maxFile {
		return nil, "", fmt.Errorf("%.200q is over the limit of %d MiB", path, maxFile>>20)
	}
	if body, err = io.ReadAll(io.LimitReader(f, maxFile)); err != nil {
		return nil, "", err
	}
	kind, _, _ = strings.Cut(mime.TypeByExtension(filepath.Ext(path)), ";")
	sniffed := http.DetectContentType(body)
	isWeb := slices.ContainsFunc([]string{"html", "xml", "css", "javascript", "json"}, func(end string) bool { return strings.HasSuffix(kind, end) })
	switch {
	case kind == "" || !isWeb && strings.HasPrefix(sniffed, "text/plain"):
		kind = sniffed // Chromium would save a source file instead of showing it.
	case utf8.Valid(body):
		kind += "; charset=utf-8"
	}
	if len(body) == 0 {
		body = []byte("\n") // without a body, Chromium would fetch the file itself
	}
	return body, kind, nil
}

func listing(folder *os.File, path string) []byte {
	names, _ := folder.Readdirnames(10_000)
	slices.Sort(names)
	page := bytes.NewBufferString("<title>" + html.EscapeString(path) + "</title>")
	for _, name := range names {
		link := url.URL{Scheme: "file", Path: filepath.Join(path, name)}
		fmt.Fprintf(page, `<div><a href="%s">%s</a></div>`, html.EscapeString(link.String()), html.EscapeString(name))
	}
	return page.Bytes()
}
