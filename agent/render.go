package agent

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/rawjson"
	"github.com/ohfw/ohfw/llm"
)

// remarkLimit bounds text that comes beside an observation's content.
const remarkLimit = 2000

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return output.Clip(text, limit)
}

// record is what an event's further fields say of the reply that it belongs to.
type record struct {
	core.ToolCallMetadata
	thought      string
	state        json.RawMessage
	metrics      core.Object
	promptTokens int64
}

func readRecord(e *core.Event) (rec record) {
	var response core.Object
	for name, value := range e.More.All() {
		switch name {
		case core.FieldThought:
			rec.thought = rawjson.String(value)
		case core.FieldProviderState:
			rec.state = json.RawMessage(value)
		case core.FieldMetrics:
			rec.metrics = core.Object(value)
			if _, usages, ok := strings.Cut(value, `"token_usages":[`); ok {
				rec.promptTokens = rawjson.Int(core.Object(usages).Get("prompt_tokens"))
			}
		case core.FieldToolCall:
			for name, value := range core.Object(value).All() {
				switch name {
				case "function_name":
					rec.FunctionName = rawjson.String(value)
				case "tool_call_id":
					rec.ToolCallID = rawjson.String(value)
				case "total_calls_in_response":
					rec.TotalCalls = int(rawjson.Int(value))
				case "arguments":
					rec.Arguments = rawjson.String(value)
				case "model_response":
					response = core.Object(value)
				}
			}
		}
	}
	if response != "" {
		rec.Arguments = cmp.Or(originalArguments(response, rec.ToolCallID), rec.Arguments)
	}
	// OpenHands keeps the reply's text among the arguments.
	if (response != "" || rec.FunctionName == "") && rec.thought == "" && e.Action != core.KindThink {
		if rec.thought = e.Args.String("thought"); rec.thought != "" && rec.Arguments == "" {
			rec.Arguments = cmp.Or(string(e.Args.Without("thought")), "{}")
		}
	}
	return rec
}

// originalArguments finds a call in the chat completion that OpenHands records.
func originalArguments(response core.Object, id string) string {
	var completion struct {
		Choices []struct {
			Message struct {
				ToolCalls []struct {
					ID       string
					Function struct{ Arguments string }
				} `json:"tool_calls"`
			}
		}
	}
	_ = response.Decode(&completion) // What does not fit is left empty.
	for _, choice := range completion.Choices {
		for _, call := range choice.Message.ToolCalls {
			if call.ID == id {
				return call.Function.Arguments
			}
		}
	}
	return ""
}

// toolName names the tool for an action that no model asked for.
func toolName(kind string) string {
	switch kind {
	case core.KindRun:
		return "execute_bash"
	case core.KindRunIPython:
		return "execute_ipython_cell"
	case core.KindEdit:
		return "str_replace_editor"
	}
	return kind
}

// said returns a message action as a model sees it.
func said(e *core.Event) llm.Message {
	m := llm.Message{Text: e.Args.String("content")}
	attach(&m, e.Args)
	if strings.TrimSpace(m.Text) == "" && len(m.Images) == 0 {
		m.Text = "(empty message)"
	}
	return m
}

// result returns an observation as a model sees it. bound, if set, clips long content.
func result(e *core.Event, bound func(string) string) llm.Message {
	m := llm.Message{Text: e.Content, IsError: e.Observation == core.KindError || e.Observation == core.KindUserRejected}
	extras := e.Extras
	attach(&m, extras)
	run := e.Observation == core.KindRun
	// Extras stand in for missing content, except where they repeat the call.
	if m.Text == "" && len(m.Images) == 0 && !run && e.Observation != core.KindRunIPython && e.Observation != core.KindMCP {
		m.Text = string(extras)
	}
	if len(m.Text) > output.Limit && bound != nil {
		m.Text = bound(m.Text)
	} else {
		m.Text = clip(m.Text, output.Limit)
	}
	switch {
	case e.Observation == core.KindError:
		m.Text = "Error (" + cmp.Or(extras.String("error_id"), "failed") + "): " + m.Text
	case run:
		meta, status := extras.Object("metadata"), ""
		if code, ok := exitCode(e); ok && code == core.StillRunning {
			status = "[The command is still running.]"
		} else if ok {
			status = "[Exit code " + strconv.Itoa(code) + "]"
		}
		m.Text = lines(clip(meta.String("prefix"), remarkLimit), m.Text, clip(meta.String("suffix"), remarkLimit), status)
	}
	if m.Text == "" && len(m.Images) == 0 {
		m.Text = "(no output)"
	}
	return m
}

func exitCode(e *core.Event) (code int, ok bool) {
	if e.Observation != core.KindRun {
		return 0, false
	}
	code, err := strconv.Atoi(cmp.Or(e.Extras.Object("metadata").Get("exit_code"), e.Extras.Get("exit_code")))
	return code, err == nil
}

// unsuccessful reports whether a command, a cell or a browser action failed or has not ended.
func unsuccessful(e core.Event) bool {
	switch e.Observation {
	case core.KindRunIPython:
		return e.Extras.Get("failed") == "true"
	case core.KindBrowse:
		return e.Extras.Get("error") == "true"
	}
	code, _ := exitCode(&e)
	return code != 0
}

// lines joins the parts that are not empty, each starting a line.
func lines(parts ...string) string {
	var b strings.Builder
	for _, part := range parts {
		if part != "" && b.Len() > 0 && !strings.HasSuffix(b.String(), "\n") {
			b.WriteByte('\n')
		}
		b.WriteString(part)
	}
	return b.String()
}

// attach adds the images that o lists. Nothing is fetched: a link stays a link.
func attach(m *llm.Message, o core.Object) {
	if !strings.Contains(string(o), `"image_urls"`) {
		return
	}
	var urls []string
	_ = json.Unmarshal([]byte(o.Get("image_urls")), &urls) // Anything but a list of strings holds no image.
	for _, url := range urls {
		head, encoded, _ := strings.Cut(url, ";base64,")
		mediaType, inline := strings.CutPrefix(head, "data:")
		data, err := base64.StdEncoding.DecodeString(encoded)
		switch {
		case !inline:
			m.Text = lines(m.Text, "[Image at "+clip(url, remarkLimit)+"]")
		case err != nil || len(data) == 0:
			m.Text = lines(m.Text, "[An image was left out: it is not valid base64.]")
		default:
			m.Images = append(m.Images, llm.Image{MediaType: mediaType, Data: data})
		}
	}
}

// recollection returns the text that the answer to a recall adds to the prompt.
func recollection(e *core.Event) string {
	text := e.Content
	if e.Handler == "" && e.Observation == core.KindRecall { // OpenHands keeps the text in the extras.
		var extras struct {
			Repository string                     `json:"repo_instructions"`
			Knowledge  []struct{ Content string } `json:"microagent_knowledge"`
		}
		_ = e.Extras.Decode(&extras) // What does not fit is left empty.
		parts := []string{extras.Repository}
		for _, k := range extras.Knowledge {
			parts = append(parts, k.Content)
		}
		text = lines(parts...)
	}
	return clip(text, 4*output.Limit)
}
