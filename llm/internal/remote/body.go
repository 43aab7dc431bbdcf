package remote

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"hash/maphash"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/internal/prompt"
)

// Body is the JSON of a request that is being written: Fields first, then its lists.
// Tools and messages that the model has sent before are not converted or encoded again.
type Body struct {
	// Quirks are those to allow for in this request.
	Quirks Quirks

	model  *Model
	req    *llm.Request
	pieces [][]byte
	list   string // the field that is open
	err    error
}

// encoded is the inside of a JSON object or list.
type encoded struct {
	text []byte
	err  error
}

func encodeInside(v any) (encoded, int) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return encoded{err: err}, 0
	}
	return encoded{text: out.Bytes()[1 : out.Len()-len("]\n")]}, out.Cap()
}

// CacheKey returns the prompt_cache_key that sends a conversation to the server which
// has its prompt cached, or "" if none is to be sent.
func (b *Body) CacheKey() string {
	m := b.model
	takesKey := m.Host.Name == "openai" || m.Uses("azure") || m.Uses("mistral") || m.Known.Protocol == Responses
	if !takesKey || !m.Caching() || b.Quirks&NoCacheKey != 0 || b.req.Session == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(b.req.Session + "\x00" + b.req.Agent))
	return hex.EncodeToString(sum[:16])
}

// Caching reports whether the settings allow asking for the prompt to be cached.
func (m *Model) Caching() bool { return m.Config.CachingPrompt == nil || *m.Config.CachingPrompt }

// Fields starts the body with those of a struct, which has at least one, and extra_body.
func (b *Body) Fields(v any) {
	if b.model.extra != nil {
		v = b.model.withExtra(v, len(b.req.Tools) > 0)
	}
	e, _ := encodeInside(v)
	b.pieces, b.err = [][]byte{[]byte("{"), e.text}, e.err
}

// Tools repairs the tools and lists them, if there are any.
func (b *Body) Tools(tools []llm.Tool, convert func(llm.Tool) any) {
	if len(tools) == 0 {
		return
	}
	var key uint64
	for _, t := range tools {
		key = maphash.Comparable(b.model.seed, link{key, maphash.Bytes(b.model.seed, t.Schema), t.Name, t.Description, ""})
	}
	b.add("tools", key, func() any {
		var list []any
		for _, t := range prompt.Tools(tools) {
			list = append(list, convert(t))
		}
		return list
	})
}

// Messages adds to a list the items of the slice that convert returns, which is not
// empty. They must depend only on the model's settings, the messages and variant.
func (b *Body) Messages(list string, messages []llm.Message, variant uint64, convert func() any) {
	seed := b.model.seed
	key := maphash.Comparable(seed, link{data: variant, a: list})
	for i := range messages {
		m := &messages[i]
		key = maphash.Comparable(seed, link{key, maphash.Bytes(seed, m.State), string(m.Role), m.Text, m.CallID})
		if m.IsError {
			key++
		}
		for _, c := range m.ToolCalls {
			key = maphash.Comparable(seed, link{key, 0, c.ID, c.Name, c.Arguments})
		}
		for _, img := range m.Images {
			key = maphash.Comparable(seed, link{key: key, data: maphash.Bytes(seed, img.Data)})
		}
	}
	b.add(list, key, convert)
}

// link is one step of a hash: the key so far, and what is added to it.
type link struct {
	key, data uint64
	a, b, c   string
}

func (b *Body) add(list string, key uint64, convert func() any) {
	var before []byte
	switch b.list {
	case list:
		before = []byte(",")
	case "":
		before = []byte(`,"` + list + `":[`)
	default:
		before = []byte(`],"` + list + `":[`)
	}
	e := b.model.lists.Get(key, func() (encoded, int) { return encodeInside(convert()) })
	b.pieces, b.list, b.err = append(b.pieces, before, e.text), list, cmp.Or(b.err, e.err)
}

// finish returns the body, which has at least one list.
func (b *Body) finish() ([]byte, error) {
	return bytes.Join(append(b.pieces, []byte("]}")), nil), b.err
}
