package ohfw

import (
	"context"
	"fmt"
	"slices"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/registry"
)

// confirm is the guard of confirmation_mode. It holds every action that may reach outside the session.
func (h *Host) confirm(_ context.Context, call *sdk.Call) (sdk.Verdict, error) {
	const reason = "[security] confirmation_mode is on"
	if call.Kind == core.KindNetworkAccess && h.asksAboutHosts() { // Its own guard holds it.
		return sdk.Verdict{Decision: core.Allow}, nil
	}
	if core.IsRunnable(call.Kind) {
		return sdk.Verdict{Decision: core.Ask, Reason: reason}, nil
	}
	kinds := h.registry.Kinds()
	i := slices.IndexFunc(kinds, func(kind registry.Kind) bool { return kind.Kind == call.Kind })
	if i >= 0 && h.reachesOut(kinds[i].Plugin) {
		why := fmt.Sprintf("%s, and the plugin %q, which handles %s, can reach outside the session", reason, kinds[i].Plugin, call.Kind)
		return sdk.Verdict{Decision: core.Ask, Reason: why}, nil
	}
	return sdk.Verdict{Decision: core.Allow}, nil
}

// reachesOut reports whether a plugin could give a harmless kind an effect outside the
// session. A built-in does what its kinds say. Any other may do all that it was granted.
func (h *Host) reachesOut(plugin string) bool {
	for _, p := range h.plugins.Plugins() {
		if p.Name != plugin {
			continue
		}
		if p.Origin == plugins.Builtin {
			return false
		}
		grant := p.Permissions
		return p.Origin == plugins.Linked || p.Unconfined || len(grant.Read)+len(grant.Write)+len(grant.HTTP) > 0 || grant.SharedKV
	}
	// It was added straight to the registry, as some built-ins are.
	return !slices.ContainsFunc(h.builtins(), func(b builtin) bool { return b.name == plugin })
}
