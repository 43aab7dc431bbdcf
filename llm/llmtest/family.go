package llmtest

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"regexp"
	"strings"
	"sync"

	"github.com/ohfw/ohfw/llm"
)

// This file has the rules that hold for one family of models, which a Server tells by name.

var (
	// reasoningGPT matches GPT-5.6 and later.
	reasoningGPT = pattern(`^gpt-(5\.[6-9]|[6-9])`)
	// responsesOnly matches the models that Chat Completions never had.
	responsesOnly = pattern(`^(gpt-|o\d).*-(codex|pro)($|-)`)
	mistralID     = pattern(`^[a-zA-Z0-9]{9}$`)
)

func pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

func isGemini(model string) bool { return strings.HasPrefix(model, "gemini") }

// alwaysReasons reports whether one of OpenAI's models reasons at that effort, which may be unset.
func alwaysReasons(model, effort string) bool {
	return effort != "none" && (reasoningGPT().MatchString(model) || responsesOnly().MatchString(model))
}

// checkChatFamily applies the rules of Chat Completions that depend on the model.
func checkChatFamily(req *Request, effort string) error {
	switch {
	case responsesOnly().MatchString(req.Model):
		return errors.New("this model is only supported in v1/responses and not in v1/chat/completions")
	case len(req.Tools) > 0 && alwaysReasons(req.Model, effort):
		return fmt.Errorf("function tools with reasoning_effort are not supported for %s in /v1/chat/completions; please use /v1/responses instead", req.Model)
	case !strings.Contains(req.Model, "stral"):
		return nil
	}
	for i, m := range req.Messages {
		if m.Role == llm.RoleUser && i > 0 && req.Messages[i-1].Role == llm.RoleTool {
			return errors.New("unexpected role 'user' after role 'tool'")
		}
		if m.Role == llm.RoleTool && !mistralID().MatchString(m.CallID) {
			return fmt.Errorf("tool call id was %s but must be a-z, A-Z, 0-9, with a length of 9", m.CallID)
		}
	}
	return nil
}

// checkManyImages applies Claude's lower limit on size in a request with many images.
func checkManyImages(req *Request) error {
	count, longest := 0, 0
	for _, m := range req.Messages {
		for _, img := range m.Images {
			size, _, _ := image.DecodeConfig(bytes.NewReader(img.Data)) // It has been decoded once.
			count++
			longest = max(longest, size.Width, size.Height)
		}
	}
	if count > 20 && longest > 2000 {
		return errors.New("at least one of the image dimensions exceeds the allowed size for many-image requests: 2000 pixels")
	}
	return nil
}
