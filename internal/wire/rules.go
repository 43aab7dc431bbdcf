package wire

import (
	"context"
	"io/fs"

	"github.com/ohfw/ohfw/core"
)

// NeedsSession reports whether a guest's request makes sense only within a
// session, and so not while the guest starts.
func NeedsSession(request Message) bool {
	switch request[0] {
	case OpGet, OpPut, OpDelete, OpKeys:
		return Field(request, 1) != ScopeShared
	case OpReadFile, OpWriteFile, OpReadDir, OpReadLog, OpPublish:
		return true
	}
	return false
}

// ParsePublished reads the event of an OpPublish request. Only its kind, its
// payload and what it is about are the plugin's to choose.
func ParsePublished(text, plugin string) (core.Event, error) {
	e, err := core.ParseEvent(text)
	switch {
	case err != nil:
		return e, core.Errorf(core.ErrInvalidArguments, "publish: %v", err)
	case e.Action != "" && e.Observation != "":
		return e, core.Errorf(core.ErrInvalidArguments, "publish: an event is an action or an observation, not both")
	case core.IsReserved(e.Kind()):
		return e, core.Errorf(core.ErrDenied, "publish: the kind %q steers the session, so no plugin may publish it", e.Kind())
	case e.Action == "" && e.Cause.Valid:
		return e, core.Errorf(core.ErrDenied, `publish: only the host answers actions; point at event %d with "about", not "cause"`, e.Cause.ID)
	}
	kept := core.Event{Source: core.SourceEnvironment, Plugin: plugin, About: e.About}
	if e.Action != "" {
		kept.Action, kept.Args, kept.Timeout = e.Action, e.Args, e.Timeout
	} else {
		kept.Observation, kept.Content, kept.Extras = e.Observation, e.Content, e.Extras
	}
	return kept, nil
}

// DirNames returns the fields of the reply to OpReadDir.
func DirNames(entries []fs.DirEntry) []string {
	names := make([]string, len(entries))
	for i, entry := range entries {
		if names[i] = entry.Name(); entry.IsDir() {
			names[i] += "/"
		}
	}
	return names
}

// Sessionless returns the services that a guest has while it starts.
func Sessionless(services Services) Services {
	return func(ctx context.Context, request Message) Message {
		if services == nil || NeedsSession(request) {
			return Fail(NoSession(request))
		}
		return services(ctx, request)
	}
}

// NoSession returns the error for a request that is made outside any session.
func NoSession(request Message) error {
	return core.Errorf(core.ErrDenied, "%.40s needs a session, and this call belongs to none", request[0])
}

// ErrCallEnded answers a request that comes after its call has ended.
var ErrCallEnded = core.Errorf(core.ErrDenied, "the call has ended, and its host services with it")
