package mcp

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"strings"
	"unicode/utf8"

	official "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/picture"
	"github.com/ohfw/ohfw/plugins/sdk"
)

// These keep an observation within the limit for one event.
const (
	maxImageBytes = 8 << 20 // of all images
	maxExtra      = 1 << 20 // bytes of the arguments, and of the structured result
)

// answer collects a tool's content as text and images.
type answer struct {
	texts  []string
	images picture.Album
}

func (s *session) convert(args core.MCPArgs, result *official.CallToolResult) (sdk.Result, error) {
	a := answer{images: picture.Album{MaxBytes: maxImageBytes}}
	for _, content := range result.Content {
		a.add(content)
	}
	extras := core.MCPExtras{Name: args.Name}
	if len(args.Arguments) <= maxExtra {
		extras.Arguments = args.Arguments
	}
	if result.StructuredContent != nil {
		wrapped := core.Object("").With("v", result.StructuredContent)
		switch {
		case len(result.Content) > 0 && repeats(result.StructuredContent, result.Content):
		case len(a.texts) == 0:
			a.texts = append(a.texts, wrapped.Get("v"))
		default:
			a.say("[structured content]\n%s", wrapped.Get("v"))
		}
		if len(wrapped) <= maxExtra && wrapped.Check() == nil {
			extras.Structured = json.RawMessage(wrapped.Get("v"))
		}
	}
	text := s.output.Clip(strings.Join(a.texts, "\n"))
	if result.IsError {
		return sdk.Result{}, core.Errorf(core.ErrHandlerFailed, "The MCP tool %q reported an error: %s", args.Name, cmp.Or(text, "it gave no reason"))
	}
	return sdk.Result{Content: text, Images: a.images.Files, Extras: core.ObjectOf(extras)}, nil
}

func (a *answer) say(format string, args ...any) {
	a.texts = append(a.texts, fmt.Sprintf(format, args...))
}

func (a *answer) add(content official.Content) {
	switch c := content.(type) {
	case *official.TextContent:
		a.texts = append(a.texts, c.Text)
	case *official.ImageContent:
		a.addImage(c.MIMEType, c.Data)
	case *official.AudioContent:
		a.say("[audio of %d bytes (%s) is left out]", len(c.Data), c.MIMEType)
	case *official.ResourceLink:
		a.say("[resource %s] %s", c.URI, strings.TrimSuffix(c.Name+": "+c.Description, ": "))
	case *official.EmbeddedResource:
		switch r := c.Resource; {
		case r == nil:
		case len(r.Blob) > 0 && strings.HasPrefix(r.MIMEType, "image/"):
			a.say("[resource %s]", r.URI)
			a.addImage(r.MIMEType, r.Blob)
		case utf8.Valid(r.Blob) && !bytes.Contains(r.Blob, []byte{0}):
			a.say("[resource %s]\n%s%s", r.URI, r.Text, r.Blob)
		default:
			a.say("[resource %s of %d bytes (%s) is left out]", r.URI, len(r.Blob), r.MIMEType)
		}
	default:
		a.say("[content of an unknown type is left out]")
	}
}

func (a *answer) addImage(mime string, data []byte) {
	if err := a.images.Add(mendPNG(data)); err != nil {
		a.say("[an image of %d bytes (%s) is left out: %v]", len(data), mime, err)
	}
}

// mendPNG drops optional chunks whose checksum is wrong, as viewers do and Go's
// decoder does not. The protocol's own reference server sends such a file.
func mendPNG(data []byte) []byte {
	const signature, frame = "\x89PNG\r\n\x1a\n", 12 // a chunk's length, type and checksum
	rest, ok := bytes.CutPrefix(data, []byte(signature))
	if !ok {
		return data
	}
	mended := append(make([]byte, 0, len(data)), signature...)
	for len(rest) >= frame && uint64(binary.BigEndian.Uint32(rest)) <= uint64(len(rest)-frame) {
		end := frame + int(binary.BigEndian.Uint32(rest))
		if optional := rest[4] >= 'a'; !optional || crc32.ChecksumIEEE(rest[4:end-4]) == binary.BigEndian.Uint32(rest[end-4:]) {
			mended = append(mended, rest[:end]...)
		}
		rest = rest[end:]
	}
	return append(mended, rest...)
}
