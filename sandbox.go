package ohfw

import (
	"slices"

	"github.com/ohfw/ohfw/config"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// OpenSandbox returns the sandbox that the settings describe, for work without a [Host],
// such as building a plugin. It has nobody to ask about hosts. The caller closes it.
func OpenSandbox(settings config.Settings) (*sandbox.Sandbox, error) {
	h := &Host{settings: settings}
	cfg, err := h.sandboxConfig()
	if err != nil {
		return nil, err
	}
	cfg.Ask = nil
	return sandbox.New(cfg), nil
}

func (h *Host) sandboxConfig() (sandbox.Config, error) {
	box := &h.settings.Sandbox
	secretEnv := map[string]string{}
	for _, name := range box.Secrets {
		secretEnv[name] = h.settings.Secrets[name]
	}
	always, err := h.alwaysAllowed()
	return sandbox.Config{
		Disabled:     !box.Enabled,
		NoNamespaces: !box.Namespaces,
		UnixSockets:  box.UnixSockets,
		Read:         box.Read,
		Write:        box.Write,
		Protected:    h.protected(),
		Settings:     h.watched,

		NoNetwork:   box.Network == false,
		OpenNetwork: box.Network == true,
		Hosts:       slices.Concat(box.Hosts, always),
		Ask:         h.askForNetwork,

		MaxProcesses: box.MaxProcesses,
		MaxMemory:    box.MaxMemory,
		MaxPrograms:  box.MaxPrograms,

		PassEnv:   box.Env,
		Env:       box.RuntimeStartupEnvVars,
		SecretEnv: secretEnv,
		Secrets:   &h.secrets,

		CacheDir: h.inHome("cache", "workspaces"),
		SpillDir: h.inHome("cache", "output"),
	}, err
}
