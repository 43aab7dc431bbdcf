package registry

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/secret"
)

// checkSecrets keeps masking from doing damage. The log holds an action only in
// its masked form, and a model sees files only in theirs, so running either
// could put the mask where a secret belongs.
func (d *Dispatcher) checkSecrets(j *job, call *core.Call) error {
	secrets, met := d.stream.Secrets(), d.stream.Masked()
	if secrets.Empty() && !j.action.Masked || !core.IsRunnable(call.Kind) || !holdsMask(call.Args) {
		return nil
	}
	if j.action.Masked {
		return core.Errorf(core.ErrDenied, "The action held the value of a secret, so it was masked and not run. Refer to the secret by its name instead.")
	}
	risky := met
	if path := call.Args.String("path"); path != "" {
		risky = d.mayHoldSecret(path, secrets)
	} else if !met {
		risky = d.namesSecretFile(call.Args, secrets)
	}
	if risky {
		return core.Errorf(core.ErrDenied, "The action could write the placeholder %s over the secret that it stands for, so it was not run. Change only the text around the secret.", secret.Mask)
	}
	return nil
}

func holdsMask(args core.Object) (found bool) {
	if !strings.Contains(string(args), "secret_hidden") && !strings.Contains(string(args), `\u`) {
		return false
	}
	args.MapText(func(text string) string {
		found = found || strings.Contains(text, secret.Mask)
		return text
	})
	return found
}

// namesSecretFile reports whether a word of a command is a file that holds a secret.
func (d *Dispatcher) namesSecretFile(args core.Object, secrets *secret.Set) (found bool) {
	seen := map[string]bool{}
	args.MapText(func(text string) string {
		for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\n\"'<>|;&(),", r) }) {
			if !found && !seen[word] {
				seen[word], found = true, d.mayHoldSecret(word, secrets)
			}
		}
		return text
	})
	return found
}

// mayHoldSecret reports whether a workspace file holds a secret or is too large to tell.
func (d *Dispatcher) mayHoldSecret(path string, secrets *secret.Set) bool {
	if !filepath.IsAbs(path) {
		path = filepath.Join(d.workspace, path)
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, core.MaxEventSize))
	return err != nil || len(data) == core.MaxEventSize || secrets.In(string(data))
}
