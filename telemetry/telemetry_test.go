package telemetry_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/agent"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/plugins/sdk"
	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/telemetry"
)

// rig is an instrumented host.
type rig struct {
	*ohfw.Host
	t       *testing.T
	spans   *tracetest.SpanRecorder
	metrics *sdkmetric.ManualReader
	stop    func()
}

func newRig(t *testing.T, cfg ohfw.Config) *rig {
	r := &rig{t: t, spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
	cfg.Builtins, cfg.Logger = []string{"think", "delegate"}, slog.New(slog.DiscardHandler)
	var err error
	r.stop, err = telemetry.Instrument(&cfg, telemetry.Config{
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans)),
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.metrics)), ModelName: "xai/m",
	})
	r.must(err)
	r.Host, err = ohfw.Open(t.Context(), cfg)
	r.must(err)
	t.Cleanup(func() { _ = r.Close(context.Background()) })
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) session(id string) *ohfw.Session {
	s, err := r.Session(r.t.Context(), ohfw.SessionConfig{ID: id, Workspace: r.t.TempDir()})
	r.must(err)
	return s
}

func (r *rig) run(s *ohfw.Session, task string) {
	_, err := s.Run(r.t.Context(), task)
	r.must(err)
}

func attr(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes()...)
	if value, ok := set.Value(key); ok {
		return fmt.Sprint(value.AsInterface())
	}
	return ""
}

// want closes the host and compares its traces with an outline. Each span must
// have ended, and lie within its parent.
func (r *rig) want(outline string) []sdktrace.ReadOnlySpan {
	r.t.Helper()
	r.must(r.Close(r.t.Context()))
	r.stop()
	spans := r.spans.Ended()
	if len(spans) != len(r.spans.Started()) {
		r.t.Errorf("%d spans started, and %d ended", len(r.spans.Started()), len(spans))
	}
	slices.SortStableFunc(spans, func(a, b sdktrace.ReadOnlySpan) int { return a.StartTime().Compare(b.StartTime()) })
	var got strings.Builder
	var walk func(parent sdktrace.ReadOnlySpan, id trace.SpanID, indent string)
	walk = func(parent sdktrace.ReadOnlySpan, id trace.SpanID, indent string) {
		for _, span := range spans {
			if span.Parent().SpanID() != id {
				continue
			}
			if parent != nil && (span.StartTime().Before(parent.StartTime()) || span.EndTime().After(parent.EndTime())) {
				r.t.Errorf("%s is not within %s", span.Name(), parent.Name())
			}
			fmt.Fprint(&got, "\n", indent, strings.Join(strings.Fields(span.Name()+" "+attr(span, "ohfw.agent.cause")+" "+attr(span, "error.type")), " "))
			walk(span, span.SpanContext().SpanID(), indent+"  ")
		}
	}
	if walk(nil, trace.SpanID{}, ""); got.String() != outline {
		r.t.Errorf("the traces are:%s\nwant:%s", &got, outline)
	}
	return spans
}

func (r *rig) collect() map[string]metricdata.Aggregation {
	var data metricdata.ResourceMetrics
	r.must(r.metrics.Collect(r.t.Context(), &data))
	found := map[string]metricdata.Aggregation{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		found[m.Name] = m.Data
	}
	return found
}

func TestSubAgentsNestAndNothingPrivateIsRecorded(t *testing.T) {
	r := newRig(t, ohfw.Config{Model: llmtest.New(
		llmtest.Call("delegate", `{"task":"PRIVATE"}`).And("think", `{"thought":"PRIVATE"}`),
		llmtest.Call("PRIVATE", `{}`).And("think", `{"thought":["PRIVATE"]}`),
		llmtest.Call("finish", `{"message":"PRIVATE"}`),
		llmtest.Turn{Text: "PRIVATE", Usage: &llm.Usage{PromptTokens: 1e6, CompletionTokens: 7, Cost: new(0.25)}},
		llmtest.Turn{Fail: llm.ErrAuth},
	)})
	s := r.session("s")
	r.run(s, "PRIVATE")
	r.run(s, "PRIVATE")
	_, _ = s.Do(t.Context(), "PRIVATE", nil)
	spans := r.want(`
invoke_agent main replied
  step
    chat m
    execute_tool delegate
      invoke_agent delegate finished
        step
          chat m
          execute_tool unknown unsupported_action
          execute_tool think invalid_arguments
        step
          chat m
    execute_tool think
  step
    chat m
invoke_agent main model_error llm_auth
  step llm_auth
    chat m llm_auth
execute_tool unknown unsupported_action`)

	metrics := r.collect()
	if all := fmt.Sprint(tracetest.SpanStubsFromReadOnlySpans(spans), metrics); strings.Contains(all, "PRIVATE") || !strings.Contains(all, "x_ai") {
		t.Error(all)
	}
	if cost := metrics["ohfw.usage.cost"].(metricdata.Sum[float64]).DataPoints[0].Value; cost != 0.25 {
		t.Errorf("the cost is %v", cost)
	}
	var tokens int64
	for _, point := range metrics["gen_ai.client.token.usage"].(metricdata.Histogram[int64]).DataPoints {
		tokens += point.Sum
	}
	if tokens != s.Status().Tokens() {
		t.Errorf("%d tokens were counted, of %d", tokens, s.Status().Tokens())
	}
	page, err := os.ReadFile("../docs/telemetry.md")
	r.must(err)
	for name := range metrics {
		if !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("the metric %s is not documented", name)
		}
	}
	for _, span := range spans {
		for _, a := range span.Attributes() {
			if !strings.Contains(string(page), "`"+string(a.Key)+"`") {
				t.Errorf("the attribute %s is not documented", a.Key)
			}
		}
	}
}

func TestSessionsThatShareAModelKeepTheirOwnCalls(t *testing.T) {
	arrived, both := make(chan string), make(chan struct{})
	r := newRig(t, ohfw.Config{Model: llm.Func(func(ctx context.Context, req *llm.Request) (*llm.Reply, error) {
		arrived <- attr(trace.SpanFromContext(ctx).(sdktrace.ReadOnlySpan), "gen_ai.conversation.id") + req.Messages[0].Text
		<-both
		return &llm.Reply{Message: llm.Message{Role: llm.RoleAssistant, Text: "ok"}}, nil
	})})
	for _, id := range []string{"a", "b"} {
		_, err := r.session(id).Send(id)
		if r.must(err); <-arrived != id+id {
			t.Errorf("the call of session %s has another's span", id)
		}
	}
	close(both)
	for _, id := range []string{"a", "b"} {
		_, err := r.Live(id).Wait(t.Context())
		r.must(err)
	}
	r.want(strings.Repeat("\ninvoke_agent main replied\n  step\n    chat m", 2))
}

func TestApprovalAcrossARestart(t *testing.T) {
	ask := sdk.Guard{Name: "ask", Kinds: []string{"think"}, Func: func(context.Context, *sdk.Call) (sdk.Verdict, error) {
		return sdk.Verdict{Decision: core.Ask}, nil
	}}
	cfg := ohfw.Config{
		Store: stream.NewMemoryStore(), Plugins: []sdk.Plugin{{Name: "ask", Guards: []sdk.Guard{ask}}},
		Model: llmtest.New(llmtest.Call("delegate", `{"task":"t"}`), llmtest.Call("think", `{"thought":"t"}`), llmtest.Say("a"), llmtest.Say("b")),
	}
	r := newRig(t, cfg)
	r.run(r.session("s"), "go")
	r.want(`
invoke_agent main awaiting_approval
  step
    chat m
    execute_tool delegate
      invoke_agent delegate awaiting_approval
        step
          chat m`)

	r = newRig(t, cfg)
	s := r.session("s")
	r.must(s.Decide(slices.Max(s.Stream().Unanswered()), true, ""))
	_, err := s.Wait(t.Context())
	r.must(err)
	r.want(`
invoke_agent main replied
  execute_tool delegate
    invoke_agent delegate replied
      execute_tool think
      step
        chat m
  step
    chat m`)
}

func TestAModelThatNeverReturnsIsEndedWithItsRun(t *testing.T) {
	called := make(chan struct{})
	r := newRig(t, ohfw.Config{Model: llm.Func(func(context.Context, *llm.Request) (*llm.Reply, error) {
		close(called)
		<-t.Context().Done()
		return nil, context.Canceled
	})})
	_, err := r.session("s").Send("go")
	r.must(err)
	<-called
	r.want("\ninvoke_agent main interrupted\n  step\n    chat m cancelled")
}

type twoSteps struct{}

func (twoSteps) Step(_ context.Context, view *agent.View) ([]core.Event, error) {
	if len(view.Answers) == 0 {
		return []core.Event{core.NewAction(core.SourceAgent, core.KindThink, nil)}, nil
	}
	return []core.Event{core.NewAction(core.SourceAgent, core.KindFinish, nil)}, nil
}

func TestAnAgentWithoutAModelHasSteps(t *testing.T) {
	r := newRig(t, ohfw.Config{Agent: twoSteps{}})
	r.run(r.session("s"), "go")
	r.want("\ninvoke_agent main finished\n  step\n    execute_tool think\n  step")
}

func TestAStuckSubscriberShowsAsLag(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	r := newRig(t, ohfw.Config{OnSession: func(s *ohfw.Session) error {
		_, err := s.Subscribe("stuck", func(context.Context, core.Event) error { <-release; return nil })
		return err
	}})
	s := r.session("s")
	for range 3 {
		_, err := s.Do(t.Context(), core.KindThink, nil)
		r.must(err)
	}
	points := r.collect()["ohfw.subscriber.lag"].(metricdata.Gauge[int64]).DataPoints
	if !slices.ContainsFunc(points, func(p metricdata.DataPoint[int64]) bool {
		id, _ := p.Attributes.Value("ohfw.subscriber")
		return id.AsString() == "stuck" && p.Value == s.Stream().Len()
	}) {
		t.Errorf("%v", points)
	}
}

// No case here turns the exporter on, so nothing is sent.
func TestVariablesThatLeaveItOff(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 "
	for variables, want := range map[string]string{
		"":                                  "<nil>",
		"OTEL_SERVICE_NAME=x":               "<nil>",
		endpoint + "OTEL_SDK_DISABLED=TRUE": "<nil>",
		endpoint + "OTEL_TRACES_EXPORTER=none OTEL_METRICS_EXPORTER=None": "<nil>",
		endpoint + "OTEL_METRICS_EXPORTER=prometheus":                     "set it to otlp or none",
		endpoint + "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/json":         "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL is",
		endpoint + "OTEL_EXPORTER_OTLP_HEADERS=PRIVATE":                   "OTEL_EXPORTER_OTLP_HEADERS is malformed",
		"OTEL_EXPORTER_OTLP_ENDPOINT=PRIVATE:1":                           "is not a URL",
	} {
		t.Run(variables, func(t *testing.T) {
			for _, entry := range os.Environ() {
				if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
					t.Setenv(name, "")
				}
			}
			for entry := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(entry, "=")
				t.Setenv(name, value)
			}
			exporter, err := telemetry.FromEnvironment(t.Context(), nil)
			if got := fmt.Sprint(err); exporter != nil || !strings.Contains(got, want) || strings.Contains(got, "PRIVATE") {
				t.Errorf("%v, %v", exporter, err)
			}
		})
	}
}
