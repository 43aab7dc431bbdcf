package files

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/secret"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// numbered is the impl_source of a read that numbers its lines.
const numbered = "oh_aci"

// maxImage is the largest picture that model providers accept, once encoded.
const maxImage = 5 << 20 * 3 / 4

func (a *action) read(args core.ReadArgs) (sdk.Result, error) {
	f, err := a.open(args.Path, true)
	if err != nil {
		return sdk.Result{}, err
	}
	defer f.root.Close()
	if err := f.load(maxRead); err != nil {
		return sdk.Result{}, err
	}
	if !f.exists {
		return sdk.Result{}, f.missing()
	}
	result := sdk.Result{Extras: core.ObjectOf(core.FileExtras{Path: f.path})}
	start := f.text[:min(len(f.text), 8000)]
	switch kind := http.DetectContentType([]byte(start)); {
	case f.info.IsDir():
		result.Content, err = a.list(f)
	case !strings.Contains(start, "\x00"):
		result.Content, err = a.view(f, args)
	case kind == "image/png", kind == "image/jpeg", kind == "image/gif", kind == "image/webp":
		if len(f.text) > maxImage {
			return sdk.Result{}, core.Errorf(core.ErrTooLarge, "%s is over the limit of 3.75 MiB for an image; scale it down first", f.path)
		}
		result.Content, result.Images = fmt.Sprintf("%s is an image (%s).", f.path, kind), [][]byte{[]byte(f.text)}
	case isUTF16(f.text):
		err = errUTF16(f)
	default:
		err = invalid("%s is a binary file of %d bytes; inspect it with shell tools such as od or strings", f.path, len(f.text))
	}
	return result, err
}

func isUTF16(text string) bool {
	return strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff")
}

func errUTF16(f *file) error {
	return invalid("%s is UTF-16 text; convert it first, as with iconv -f UTF-16 -t UTF-8", f.path)
}

// view returns the lines that a read selects.
func (a *action) view(f *file, args core.ReadArgs) (string, error) {
	text, total := a.mask(f.text), countLines(f.text)
	from, to := args.Start, args.End
	switch len(args.ViewRange) {
	case 0:
		if to == 0 {
			to = -1
		}
	case 2:
		from, to = args.ViewRange[0]-1, args.ViewRange[1]
	default:
		return "", invalid("view_range must be two numbers, the first and last line, such as [1, 40]")
	}
	if from < 0 || from >= max(total, 1) || to != -1 && to <= from {
		counting := "start and end count from 0"
		if len(args.ViewRange) > 0 {
			counting = "view_range counts from 1"
		}
		return "", invalid("that range selects no lines: %s has lines 1 to %d (%s)", f.path, total, counting)
	}
	if to == -1 {
		to = total
	}
	text = text[lineStart(text, from):lineStart(text, to)]
	remark := encodingRemark(text)
	switch {
	case args.ImplSource != numbered && len(args.ViewRange) == 0:
		return remark + output.Clip(text, output.Limit-len(remark)), nil
	case total == 0:
		return f.path + " is empty.", nil
	}
	return remark + number(text, from+1, output.Limit-len(remark)), nil
}

// unshown takes the place of bytes that are not UTF-8.
const unshown = string(utf8.RuneError)

// encodingRemark returns a line to put before text that cannot be shown as it is.
func encodingRemark(text string) string {
	if utf8.ValidString(text) {
		return ""
	}
	return "[The file is not UTF-8: " + unshown + " stands for bytes that cannot be shown.]\n"
}

// number shows lines as cat -n does, within a limit.
func number(text string, first, limit int) string {
	const hint = "[View the lines that were cut with view_range.]\n"
	out := output.Config{Limit: limit}.NewWriter()
	w := bufio.NewWriter(out)
	for line := range strings.Lines(strings.TrimPrefix(text, bom)) {
		_, _ = fmt.Fprintf(w, "%6d\t", first)
		_, _ = w.WriteString(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"))
		_ = w.WriteByte('\n')
		first++
	}
	_ = w.Flush()
	if out.Cut() {
		_, _ = io.WriteString(out, hint)
	}
	return out.Finish()
}

// mask hides secrets before text is cut into lines. A secret of several lines
// leaves as many, so that line numbers stay true.
func (a *action) mask(text string) string {
	secrets := a.output.Secrets
	hidden := secrets.Hide(text)
	a.sawMask = a.sawMask || hidden != text
	if strings.Count(hidden, "\n") == strings.Count(text, "\n") {
		return hidden
	}
	var b strings.Builder
	parts := strings.Split(hidden, secret.Mask)
	b.WriteString(parts[0])
	text = text[len(parts[0]):]
	for _, next := range parts[1:] {
		end := min(secret.MinLength, len(text))
		for end < len(text) && (!strings.HasPrefix(text[end:], next) || text[:end] != secret.Mask && !secrets.In(text[:end])) {
			end++
		}
		b.WriteString(secret.Mask + strings.Repeat("\n", strings.Count(text[:end], "\n")) + next)
		text = text[min(end+len(next), len(text)):]
	}
	return b.String()
}

// list names what is in a folder and in its folders, apart from hidden entries.
func (a *action) list(f *file) (string, error) {
	out := a.output.NewWriter()
	_, _ = fmt.Fprintf(out, "%s holds, two levels deep:\n", f.path)
	top, hidden := filepath.ToSlash(f.name), 0
	err := fs.WalkDir(f.root.FS(), top, func(name string, entry fs.DirEntry, err error) error {
		if name == top {
			return err
		}
		shown := !strings.HasPrefix(entry.Name(), ".")
		if line := strings.TrimPrefix(name, top+"/"); !shown {
			hidden++
		} else if err == nil && entry.IsDir() {
			_, _ = io.WriteString(out, line+"/\n")
		} else if err == nil {
			_, _ = io.WriteString(out, line+"\n")
		}
		if entry.IsDir() && (!shown || path.Dir(name) != top) {
			return fs.SkipDir
		}
		return a.ctx.Err()
	})
	if hidden > 0 {
		_, _ = fmt.Fprintf(out, "[Hidden entries left out: %d.]\n", hidden)
	}
	text := out.Finish()
	if a.ctx.Err() != nil {
		return "", a.ctx.Err()
	}
	return text, f.failed(err)
}
