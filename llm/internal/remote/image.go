package remote

import (
	"bytes"
	"fmt"
	"image"
	"math"
	"slices"
	"strings"

	"github.com/ohfw/ohfw/llm"
)

// Claude refuses more than manyImages in a request if one has a side over manyImagesSide.
const (
	manyImages     = 20
	manyImagesSide = 2000
)

// album describes the images of a request.
type album struct {
	count   int
	unseen  int // those after the model's last reply
	skipped int // older ones, which are not sent
}

// chooseImages returns how many of the conversation's first images are left out.
func (j *job) chooseImages() int {
	j.images = j.countImages()
	if j.images.count > manyImages && j.IsClaude() && j.hasLargeImage() {
		j.limitImages(manyImages)
		j.images = j.countImages()
	}
	return j.images.skipped
}

// IsClaude reports whether the model is Claude, by whichever name a gateway has for it.
func (m *Model) IsClaude() bool {
	return containsAny(strings.ToLower(m.Config.Model), "claude", "sonnet", "opus", "haiku")
}

// countImages goes back from the newest image, within the limits that this request and
// earlier ones have set.
func (j *job) countImages() (a album) {
	room := math.MaxInt
	if j.imageLimit != nil {
		room = *j.imageLimit
	}
	if j.Config.DisableVision {
		room = 0
	}
	seen := false
	for _, m := range slices.Backward(j.req.Messages) {
		if m.Role == llm.RoleAssistant && m.State != nil {
			if limit := j.unwrap(m.State).Images; limit != nil {
				room = min(room, max(*limit, 0))
			}
		}
		if m.Role == llm.RoleAssistant {
			seen = true
			continue
		}
		sent := min(len(m.Images), room)
		room -= sent
		a.count += sent
		a.skipped += len(m.Images) - sent
		if !seen {
			a.unseen += sent
		}
	}
	return a
}

func (j *job) hasLargeImage() bool {
	left := j.images.count
	for _, m := range slices.Backward(j.req.Messages) {
		for _, img := range slices.Backward(m.Images) {
			if left == 0 {
				return false
			}
			left--
			size, _, _ := image.DecodeConfig(bytes.NewReader(img.Data))
			if max(size.Width, size.Height) > manyImagesSide {
				return true
			}
		}
	}
	return false
}

// limitImages keeps at most so many images. It keeps only half of them, so that the
// next prompts can grow again, unless the model has yet to see more than that.
func (j *job) limitImages(most int) {
	keep := (most + 1) / 2
	if j.images.unseen <= most {
		keep = max(keep, j.images.unseen)
	}
	j.imageLimit = &keep
}

// sendFewerImages follows a refusal of the request's images, and returns what it changed.
func (j *job) sendFewerImages(r *refusal) string {
	j.limitImages(j.images.count - 1)
	blind := r.mentions("not support", "unsupported", "only supported", "not a multimodal") && !r.mentions("format", "media type", "up to", "more than")
	if blind || *j.imageLimit == 0 {
		j.imageLimit = new(0)
		return "without images, as [llm] disable_vision would"
	}
	return fmt.Sprintf("with only the newest %d of its images", *j.imageLimit)
}
