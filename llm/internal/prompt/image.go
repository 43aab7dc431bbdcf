package prompt

import (
	"encoding/base64"
	"hash/maphash"
	"strings"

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
		v := verdict{problem: "the model cannot take it"}
		if b.SkipImages > 0 {
			b.SkipImages--
		} else {
			v = b.images.Get(maphash.Bytes(b.seed, img.Data), func() (verdict, int) { return judge(img.Data), 0 })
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

// DataURL returns a repaired image as a URL.
func DataURL(img llm.Image) string {
	return "data:" + img.MediaType + ";base64," + base64.StdEncoding.EncodeToString(img.Data)
}
