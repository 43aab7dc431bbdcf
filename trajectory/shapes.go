package trajectory

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
)

// shape is the arguments or extras that OpenHands 0.62 accepts for one kind.
type shape struct {
	required core.Object // with a stand-in for each
	optional []string
}

func takes(required core.Object, optional string) shape {
	return shape{required, strings.Fields(optional)}
}

var actionShapes = map[string]shape{
	core.KindNull:                {},
	core.KindCondensationRequest: {},
	core.KindRun:                 takes(`{"command":""}`, "is_input thought blocking is_static cwd hidden confirmation_state security_risk"),
	core.KindRunIPython:          takes(`{"code":""}`, "thought include_extra confirmation_state security_risk kernel_init_code"),
	core.KindBrowse:              takes(`{"url":""}`, "thought security_risk return_axtree"),
	core.KindBrowseInteractive:   takes(`{"browser_actions":""}`, "thought browsergym_send_msg_to_user security_risk return_axtree"),
	core.KindRead:                takes(`{"path":""}`, "start end thought security_risk impl_source view_range"),
	core.KindWrite:               takes(`{"path":"","content":""}`, "start end thought security_risk"),
	core.KindEdit:                takes(`{"path":""}`, "command file_text old_str new_str insert_line content start end thought security_risk impl_source"),
	core.KindThink:               takes("", "thought"),
	core.KindFinish:              takes("", "final_thought outputs thought"),
	core.KindReject:              takes("", "outputs thought"),
	core.KindDelegate:            takes(`{"agent":"","inputs":{}}`, "thought"),
	core.KindRecall:              takes(`{"recall_type":"knowledge"}`, "query thought"),
	core.KindChangeAgentState:    takes(`{"agent_state":""}`, "thought"),
	core.KindMessage:             takes(`{"content":""}`, "file_urls image_urls wait_for_response security_risk"),
	core.KindSystem:              takes(`{"content":""}`, "tools openhands_version agent_class"),
	core.KindCallToolMCP:         takes(`{"name":""}`, "arguments thought security_risk"),
	core.KindTaskTracking:        takes("", "command task_list thought"),
	core.KindLoopRecovery:        takes("", "option"),
}

var observationShapes = map[string]shape{
	core.KindNull: {}, core.KindThink: {}, core.KindUserRejected: {}, core.KindLoopDetection: {}, "success": {}, "condense": {},

	core.KindRun:               takes(`{"command":""}`, "metadata hidden"),
	core.KindRunIPython:        takes(`{"code":""}`, "image_urls"),
	core.KindRead:              takes(`{"path":""}`, "impl_source"),
	core.KindWrite:             takes(`{"path":""}`, ""),
	core.KindEdit:              takes("", "path prev_exist old_content new_content impl_source diff _diff_cache"),
	core.KindDelegate:          takes(`{"outputs":{}}`, ""),
	core.KindError:             takes("", "error_id"),
	core.KindAgentStateChanged: takes(`{"agent_state":""}`, "reason"),
	core.KindMCP:               takes("", "name arguments"),
	core.KindTaskTracking:      takes("", "command task_list"),
	"download":                 takes(`{"file_path":""}`, ""),
	core.KindBrowse: takes(`{"url":"","trigger_by_action":"browse"}`, `screenshot screenshot_path set_of_marks error goal_image_urls
		open_pages_urls active_page_index dom_object axtree_object extra_element_properties last_browser_action
		last_browser_action_error focused_element_bid filter_visible_only`),
	core.KindRecall: takes(`{"recall_type":"knowledge"}`, `repo_name repo_directory repo_branch repo_instructions runtime_hosts
		additional_agent_instructions date custom_secrets_descriptions conversation_instructions working_dir microagent_knowledge`),
}

// shapeOf returns the shape for e's kind, if OpenHands has that kind.
func shapeOf(e core.Event) (shape, bool) {
	if e.Action == core.KindCondensation {
		return condensationShape(e.Args), true
	}
	if e.Action != "" {
		s, ok := actionShapes[e.Action]
		return s, ok
	}
	s, ok := observationShapes[e.Observation]
	return s, ok
}

// condensationShape allows a list of ids or a range, and a summary only with its offset.
func condensationShape(args core.Object) shape {
	s := shape{required: `{"forgotten_event_ids":[]}`}
	if given(args.Get("forgotten_events_start_id")) && given(args.Get("forgotten_events_end_id")) {
		s.required = `{"forgotten_events_start_id":0,"forgotten_events_end_id":0}`
	}
	if given(args.Get("summary")) {
		s.required = merge(s.required, `{"summary":"","summary_offset":0}`)
	}
	return s
}

// fit splits o into what OpenHands accepts and the rest, and adds what it requires.
func (s shape) fit(o core.Object) (fitted, moved core.Object, added []string) {
	var kept, rest rawjson.Builder
	var present []string
	for name, value := range o.All() {
		required := s.required.Get(name) != ""
		if (required && given(value) || slices.Contains(s.optional, name)) && wellFormed(name, value) {
			kept = kept.Field(name, value)
			if required {
				present = append(present, name)
			}
		} else {
			rest = rest.Field(name, value)
		}
	}
	for name, value := range s.required.All() {
		if !slices.Contains(present, name) {
			kept = kept.Field(name, value)
			added = append(added, name)
		}
	}
	return kept.Object(), rest.Object(), added
}

// wellFormed checks the arguments and extras whose values OpenHands checks or would misread.
func wellFormed(name, value string) bool {
	switch name {
	case "recall_type":
		return value == `"`+core.RecallWorkspace+`"` || value == `"`+core.RecallKnowledge+`"`
	case "is_input":
		return value == "true" || value == "false" // The string "false" is true in Python.
	case "metadata":
		for field, v := range core.Object(value).All() {
			switch field {
			case "exit_code", "pid":
				if _, err := strconv.Atoi(v); err != nil {
					return false
				}
			case "prefix", "suffix", "username", "hostname", "working_dir", "py_interpreter_path":
				if !isString(v) && (v != "null" || field == "prefix" || field == "suffix") {
					return false
				}
			}
		}
		return value[0] == '{'
	case "microagent_knowledge":
		var items []map[string]string
		return decodes(value, &items) && !slices.ContainsFunc(items, func(item map[string]string) bool {
			return len(item) != 3 || item["name"] == "" || item["trigger"] == "" || item["content"] == ""
		})
	}
	return true
}

// accepted checks the top-level fields that OpenHands reads.
func accepted(name, value string) bool {
	switch name {
	case carriedField:
		return false
	case core.FieldToolCall:
		var call struct {
			Name     *string `json:"function_name"`
			ID       *string `json:"tool_call_id"`
			Total    *int    `json:"total_calls_in_response"`
			Response *struct {
				Choices []struct {
					Message struct {
						Content   string
						ToolCalls []struct {
							Function struct{ Name, Arguments string }
						} `json:"tool_calls"`
					}
				}
			} `json:"model_response"`
		}
		return strings.Contains(value, "model_response") && decodes(value, &call) && call.Name != nil && call.ID != nil && call.Total != nil && call.Response != nil
	case core.FieldMetrics:
		type usage struct {
			Prompt     int `json:"prompt_tokens"`
			Completion int `json:"completion_tokens"`
		}
		var m struct {
			Cost  float64 `json:"accumulated_cost"`
			Usage usage   `json:"accumulated_token_usage"`
		}
		for field, v := range core.Object(value).All() {
			if v == "null" && field != "max_budget_per_task" {
				return false
			}
		}
		return decodes(value, &m) && m.Cost >= 0
	}
	return true
}
