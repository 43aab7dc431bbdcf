package prompt

import (
	"hash/maphash"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/internal/picture"
	"github.com/ohfw/ohfw/llm"
)

// maxImageBytes is Anthropic's limit, which is the tightest: 5 MiB once in base64.
const maxImageBytes = 5 << 20 / 4 * 3

// verdict is an image's media type, or why it cannot be sent.
type verdict struct{ mediaType, problem string }

// content returns a message's usable images, and its text with a note for each other one.
func (b *builder) content(m llm.Message) (string, []llm.Image) {
	text := trimBlank(m.Text)
	var kept []llm.Image
	for _, img := range m.Images {
		v := verdict{problem: "images are off for this model"}
		if !b.NoImages {
			v = b.images.get(img.Data, judge)
		}
		if v.problem == "" {
			kept = append(kept, llm.Image{MediaType: v.mediaType, Data: img.Data})
		} else {
			text = strings.TrimPrefix(text+"\n[image left out: "+v.problem+"]", "\n")
		}
	}
	return text, kept
}

func judge(data []byte) verdict {
	if len(data) > maxImageBytes {
		return verdict{problem: "it is over 3.75 MiB"}
	}
	mediaType, err := picture.Check(data)
	if err != nil {
		return verdict{problem: err.Error()}
	}
	return verdict{mediaType: mediaType}
}

// memo caches a function of bytes, without keeping the bytes.
type memo[V any] struct {
	mu     sync.Mutex
	seed   maphash.Seed
	values map[uint64]V
}

func (m *memo[V]) get(data []byte, compute func([]byte) V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil || len(m.values) >= 4096 {
		m.seed, m.values = maphash.MakeSeed(), map[uint64]V{}
	}
	key := maphash.Bytes(m.seed, data)
	v, ok := m.values[key]
	if !ok {
		v = compute(data)
		m.values[key] = v
	}
	return v
}
