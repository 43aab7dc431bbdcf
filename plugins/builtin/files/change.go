package files

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/secret"
	"github.com/ohfw/ohfw/plugins/builtin/internal/kit"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// revision is what it takes to undo one change.
type revision struct {
	path    string            // absolute
	result  [sha256.Size]byte // of the text that the change left
	reverse splice
	created bool
}

// Limits on what a session can undo.
const (
	maxRevisions   = 10 // for each file
	maxHistorySize = 32 << 20
)

// alter runs do on a file that has been loaded, and warns of a change to git or the settings.
func (a *action) alter(path string, do func(*file) (sdk.Result, error)) (sdk.Result, error) {
	f, err := a.open(path, false)
	if err != nil {
		return sdk.Result{}, err
	}
	defer f.root.Close()
	git := a.box.WatchGit(a.id, a.workspace)
	if a.box.Enabled() && git.Controls(f.name) {
		return sdk.Result{}, core.Errorf(core.ErrDenied,
			"%s is among git's own files, hooks or config, which git would obey outside the sandbox; ask the user to make this change", path)
	}
	a.changing.Lock()
	defer a.changing.Unlock()
	if err := cmp.Or(f.load(maxEdit), a.ctx.Err()); err != nil {
		return sdk.Result{}, err
	}
	if f.exists && f.info.IsDir() || strings.HasSuffix(path, "/") {
		return sdk.Result{}, invalid("%s is a folder; name a file", path)
	}
	result, err := do(f)
	if err != nil {
		return sdk.Result{}, err
	}
	result.Content = kit.Lines(result.Content, git.Report())
	return result, nil
}

// change makes the splice that plan returns. Unless whole is set, the file must
// exist, and the answer shows the lines around the change.
func (a *action) change(path string, whole bool, plan func(*file) (splice, error)) (sdk.Result, error) {
	return a.alter(path, func(f *file) (sdk.Result, error) {
		if !f.exists && !whole {
			return sdk.Result{}, f.missing()
		}
		s, err := plan(f)
		if err != nil {
			return sdk.Result{}, err
		}
		after := s.apply(f.text)
		if err := a.protectSecrets(f, s, after); err != nil {
			return sdk.Result{}, err
		}
		if strings.Count(after, unshown) > strings.Count(f.text, unshown) && !utf8.ValidString(f.text) {
			return sdk.Result{}, invalid("%s is not UTF-8, and %s only stands for a byte that cannot be shown, so it was not written; "+
				"change the text around it with str_replace, or convert the file with iconv", path, unshown)
		}
		if len(after) > maxEdit {
			return sdk.Result{}, core.Errorf(core.ErrTooLarge, "%s would be over the limit of %d MiB for editing", path, maxEdit>>20)
		}
		if err := f.save(after); err != nil {
			return sdk.Result{}, err
		}
		reverse := splice{s.from, s.from + len(s.text), strings.Clone(f.text[s.from:s.to])}
		a.remember(revision{filepath.Join(a.workspace, f.name), sha256.Sum256([]byte(after)), reverse, !f.exists})

		result := a.describe(f, after)
		switch {
		case !f.exists:
			result.Content = "Created " + path + "."
		case whole:
			result.Content = "Wrote " + path + "."
			if strings.Contains(f.text, "\r\n") && strings.Contains(after, "\n") && !strings.Contains(after, "\r\n") {
				result.Content += " Its line ends were CRLF, and are now LF."
			}
		default:
			result.Content = "Edited " + path + ". " + a.excerpt(after, s)
			if !utf8.ValidString(f.text) && utf8.RuneCountInString(s.text) < len(s.text) {
				result.Content += "[The file is not UTF-8, but the new text was written as UTF-8.]"
			}
		}
		return result, nil
	})
}

// protectSecrets refuses a change that would put the mask where a secret belongs,
// or cut into a secret, whose remains would no longer be masked.
func (a *action) protectSecrets(f *file, s splice, after string) error {
	secrets := a.output.Secrets
	holds := secrets.In(f.text)
	if (holds || a.sawMask) && strings.Count(after, secret.Mask) > strings.Count(f.text, secret.Mask) {
		return core.Errorf(core.ErrDenied, "%s only stands for a secret, so it was not written to %s; change the text around the secret with str_replace", secret.Mask, f.path)
	}
	if holds && secrets.Hide(f.text[:s.from])+secrets.Hide(f.text[s.from:s.to])+secrets.Hide(f.text[s.to:]) != secrets.Hide(f.text) {
		return core.Errorf(core.ErrDenied, "the change falls inside a secret in %s, so it was not made; change only the text around %s", f.path, secret.Mask)
	}
	return nil
}

// describe returns a result with the extras of a change.
func (a *action) describe(f *file, after string) sdk.Result {
	diff := unified(filepath.ToSlash(f.name), a.mask(f.text), a.mask(after))
	return sdk.Result{Extras: core.ObjectOf(core.FileExtras{Path: f.path, PrevExist: f.exists, Diff: output.Clip(diff, output.Limit)})}
}

// excerpt shows the lines that a splice has written, and four on either side.
func (a *action) excerpt(after string, s splice) string {
	if after == "" {
		return "It is now empty."
	}
	first := strings.Count(after[:s.from], "\n")
	from, to := max(0, first-4), first+max(1, countLines(s.text))+4
	text := a.mask(after)
	text = text[lineStart(text, from):lineStart(text, to)]
	return "It now reads:\n" + encodingRemark(text) + number(text, from+1, output.Limit/2)
}

// remember adds a revision, and forgets old ones to stay within the limits.
func (s *session) remember(r revision) {
	s.history = append(s.history, r)
	size, same := 0, 0
	for i := len(s.history) - 1; i >= 0; i-- {
		old := s.history[i]
		if old.path == r.path {
			same++
		}
		size += 128 + len(old.path) + len(old.reverse.text)
		if size > maxHistorySize || old.path == r.path && same > maxRevisions {
			s.history = slices.Delete(s.history, i, i+1)
		}
	}
}

func (a *action) undo(path string) (sdk.Result, error) {
	return a.alter(path, func(f *file) (sdk.Result, error) {
		key, i := filepath.Join(a.workspace, f.name), len(a.history)-1
		for i >= 0 && a.history[i].path != key {
			i--
		}
		if i < 0 {
			return sdk.Result{}, invalid("there is no edit of %s to undo; the last %d are kept, until the session is closed", path, maxRevisions)
		}
		r := a.history[i]
		if !f.exists || sha256.Sum256([]byte(f.text)) != r.result {
			return sdk.Result{}, invalid("%s has changed since its last edit, and undoing that would lose the change; use str_replace instead", path)
		}
		before := r.reverse.apply(f.text)
		result := a.describe(f, before)
		var err error
		if r.created {
			result.Content, err = fmt.Sprintf("Removed %s, which the last edit had created.", path), f.failed(f.root.Remove(f.name))
		} else {
			result.Content, err = "Undid the last edit of "+path+". "+a.excerpt(before, r.reverse), f.save(before)
		}
		if err == nil {
			a.history = slices.Delete(a.history, i, i+1)
		}
		return result, err
	})
}
