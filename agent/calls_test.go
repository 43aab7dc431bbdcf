package agent_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/rawjson"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/registry"
)

// withTools adds tools that answer with their action's arguments: wait offers a part
// of its kind's, and remote passes all of its own on as one.
func (s *session) withTools() *session {
	repeat := func(_ context.Context, call *core.Call) (core.Result, error) {
		return core.Result{Content: "ran " + string(call.Args)}, nil
	}
	const offered = `"for":{"type":"string"},"seconds":{"type":"integer"}`
	const schema = `{"type":"object","required":["for"],"properties":{` + offered + `}}`
	s.handle(core.Spec{
		Kind:   "sleep",
		Schema: `{"type":"object","additionalProperties":false,"properties":{"for":{"type":"string","pattern":"^[^!]"},"seconds":{"type":"integer"},"quiet":{"type":"boolean"}}}`,
		Tools:  []core.Tool{{Name: "wait", Schema: schema}},
	}, repeat)
	s.handle(core.Spec{Kind: "relay", Tools: []core.Tool{{Name: "remote", Schema: schema, Args: `{"to":"there"}`, Into: "with"}}}, repeat)
	return s
}

func TestARepairedCallIsJudgedLoggedRunAndSentBack(t *testing.T) {
	const want = `{"seconds":30,"for":"7"}`
	providers(t, func(t *testing.T, name string) {
		givens := []string{
			`{"seconds":"30","for":7}`,
			`{"seconds":30.0,"for":"7"}`,
			`{"arguments":` + rawjson.Quote(want) + `}`,
			rawjson.Quote(`{"seconds":"30","for":"7"}`),
			rawjson.Quote(rawjson.Quote(want)),
		}
		if name == "anthropic" { // Its arguments are always an object.
			givens = givens[:3]
		}
		for _, given := range givens {
			model, server := serve(t, name, llmtest.Call("functions.wait", given).And("remote", given), llmtest.Say("ok"))
			s := prepare(t, agent.Config{Model: model}).withTools()
			var judged core.Object
			must(t, s.registry.Add(registry.Plugin{Name: "judge", Guards: []registry.Guard{{
				Kinds: []string{"sleep"},
				Guard: core.GuardFunc(func(_ context.Context, call *core.Call) (core.Verdict, error) {
					judged = call.Args
					return core.Verdict{Decision: core.Allow}, nil
				}),
			}}}))
			s.open().say("go").rest(agent.CauseReplied)
			equal(t, judged, want)
			equal(t, s.all("sleep")[0].Args, want)
			lacks(t, s.dump(), "functions.")
			equal(t, outline(last(server.Requests()).Request), "user: go\nassistant:  <wait "+want+"> <remote "+want+">\n"+
				"tool: ran "+want+"\n"+`tool: ran {"to":"there","with":`+want+"}")
		}
	})
}

// answerTo returns what a model is told of one call.
func answerTo(t *testing.T, name, arguments string, setups ...func(*session)) string {
	t.Helper()
	model, server := serve(t, "openai", llmtest.Call(name, arguments), llmtest.Say("ok"))
	s := prepare(t, agent.Config{Model: model}).withTools()
	for _, setup := range setups {
		setup(s)
	}
	s.open().say("go").rest(agent.CauseReplied)
	return last(last(server.Requests()).Messages).Text
}

func TestAnInvalidCallIsAnsweredInTheToolsTerms(t *testing.T) {
	const usage = " It takes for (required: a string) and seconds (an integer)."
	for _, c := range [][3]string{
		{"wait", `{"for":"a","colour":1}`, `there is no argument "colour".` + usage},
		{"wait", `{"for":"a","quiet":true}`, `there is no argument "quiet".` + usage},
		{"wait", `{"for":"a","quite":true}`, `there is no argument "quite".` + usage},
		{"wait", `{"fro":"a"}`, `there is no argument "fro"; did you mean "for"?` + usage},
		{"wait", `{"for":null}`, `"for" must be a string, not null.` + usage},
		{"wait", `{"for":"a","for":"b"}`, `"for" is given twice.` + usage},
		{"wait", `{"input":{"for":"a","quiet":true}}`, `there is no argument "quiet".` + usage},
		{"wait", `{"for":"!"}`, `"for" must match the pattern "^[^!]"; it is the string "!".`},
		{"remote", `{"for":"a","seconds":"soon"}`, `"seconds" must be an integer, not the string "soon".` + usage},
		{"remote", ``, `"for" is required.` + usage},
		{"finish", `{"summary":"done"}`, `"message" is required. It takes message (required: a string).`},
		{"reject", `{"reason":["a"]}`, `"reason" must be a string, not the array ["a"]. It takes reason (required: a string).`},
	} {
		equal(t, answerTo(t, c[0], c[1]), fmt.Sprintf("Error (invalid_arguments): Invalid arguments for %q: %s", c[0], c[2]))
	}
	contains(t, answerTo(t, "wait", `{"for":"a","quiet":null,"security_risk":"LOW"}`), "ran {")
}

func TestATypedHandlersRefusalNamesTheTool(t *testing.T) {
	type args struct {
		N int8 `json:"n"`
	}
	h := sdk.Handle("kind", "", func(context.Context, *sdk.Call, args) (sdk.Result, error) { return sdk.Text("ran"), nil })
	got := answerTo(t, "tool", `{"n":300}`, func(s *session) {
		s.handle(core.Spec{Kind: "kind", Tools: []core.Tool{{Name: "tool"}}}, func(ctx context.Context, call *core.Call) (core.Result, error) {
			return h.Func(ctx, &sdk.Call{Call: *call})
		})
	})
	contains(t, got, `Invalid arguments for "tool": "n" must be an integer from -128 to 127, not the number 300.`)
}

func TestFinishAndRejectAreRepairedToo(t *testing.T) {
	for _, c := range []struct {
		turn  llmtest.Turn
		cause agent.Cause
		kind  string
		want  core.Object
	}{
		{llmtest.Call("finish<|channel|>commentary", `{"message":42}`), agent.CauseFinished, core.KindFinish, `{"final_thought":"42"}`},
		{llmtest.Call("reject", rawjson.Quote(`{"reason":"no"}`)), agent.CauseRejected, core.KindReject, `{"outputs":{"reason":"no"}}`},
	} {
		model, _ := serve(t, "openai", c.turn)
		s := start(t, agent.Config{Model: model})
		s.say("go").rest(c.cause)
		equal(t, s.all(c.kind)[0].Args, c.want)
	}
}

func TestADecoratedNameRunsOnlyIfItMeansOneTool(t *testing.T) {
	more := func(s *session) {
		for _, kind := range []string{"get_user", "getUser", "tool_echo", "analysis", "list_files"} {
			s.handle(core.Spec{Kind: kind}, func(context.Context, *core.Call) (core.Result, error) {
				return core.Result{Content: "ran " + kind}, nil
			})
		}
	}
	for want, names := range map[string][]string{
		"ran list_files": {
			"functions.list_files", "functions.list_files:0", "default_api:list_files", "tools/list_files", " list_files\n", "`list_files`",
			"list_files<|channel|>commentary", "list_files<|channel|>analysis", "list_files <|constrain|>json", "list_files<｜tool▁sep｜>",
			"assistant<|channel|>commentary to=functions.list_files", "[TOOL_CALLS]list_files", "<function=list_files>", "list_files</tool_call>",
			"list_files()", "ListFiles", "list-files", "list.files",
		},
		"ran getUser":  {"functions.getUser"},
		"ran analysis": {"functions.analysis"},
		"There is no tool": {
			"GETUSER", "tool.echo", "github.list_files", "list_files_2", "list_file", "list_files echo", "functions.", "<|channel|>commentary",
			"list_files<|channel|>commentary to=functions.echo", `list_files(path="a")`, "functions.sleep", strings.Repeat("functions.", 100) + "echo",
		},
	} {
		for _, name := range names {
			if got := answerTo(t, name, `{}`, more); !strings.Contains(got, want) {
				t.Errorf("%q: got %s, want %s", name, got, want)
			}
		}
	}
}

func TestSecretsInEncodedArgumentsStayOutOfTheLog(t *testing.T) {
	const secret = `pw7Qx/half"second-half`
	quote := rawjson.Quote
	args := `{"for":` + quote(secret) + `}`
	for _, c := range [][2]string{
		{"wait", quote(args)},
		{"remote", quote(quote(args))},
		{"wait", quote(strings.ReplaceAll(args, "/", `\/`))},
		{"wait", `{"arguments":` + quote(quote(args)) + `}`},
		{"wait", `{"for":"a","seconds":` + quote(quote(args)) + `}`},
		{"wait", `{"for":"a","seconds":` + quote(strings.Repeat("x", 70)+secret) + `}`},
		{"wait", `{` + quote(strings.Repeat("x", 70)+secret) + `:1}`},
		{"wait", quote(args[:len(args)-1])},
		{"wait", quote(quote("[" + args + "]"))},
		{"absent", quote(quote(strings.ReplaceAll(args, "d", `\u0064`)))},
		{strings.Repeat("x", 70) + secret, `{}`},
	} {
		model, _ := serve(t, "openai", llmtest.Call(c[0], c[1]), llmtest.Say("ok"))
		s := prepare(t, agent.Config{Model: model}).withTools()
		s.secrets.Add(secret)
		s.open().say("go").rest(agent.CauseReplied)
		var log []byte
		for _, e := range s.log()[2:] {
			log = e.AppendJSON(log)
		}
		contains(t, string(log), "secret_hidden")
		lacks(t, string(log), "pw7Qx", "-half", "ran {")
	}
}
