package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	metricspb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

// collector is an OTLP receiver.
type collector struct {
	mu      sync.Mutex
	traces  tracepb.ExportTraceServiceRequest
	metrics metricspb.ExportMetricsServiceRequest
}

func (c *collector) merge(into, request proto.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	proto.Merge(into, request)
}

type traceService struct {
	tracepb.UnimplementedTraceServiceServer
	*collector
}

func (s traceService) Export(_ context.Context, r *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	s.merge(&s.traces, r)
	return &tracepb.ExportTraceServiceResponse{}, nil
}

type metricsService struct {
	metricspb.UnimplementedMetricsServiceServer
	*collector
}

func (s metricsService) Export(_ context.Context, r *metricspb.ExportMetricsServiceRequest) (*metricspb.ExportMetricsServiceResponse, error) {
	s.merge(&s.metrics, r)
	return &metricspb.ExportMetricsServiceResponse{}, nil
}

// listen serves a protocol on loopback, and returns the URL.
func (c *collector) listen(t *testing.T, protocol string) string {
	if protocol == "grpc" {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer()
		tracepb.RegisterTraceServiceServer(server, traceService{collector: c})
		metricspb.RegisterMetricsServiceServer(server, metricsService{collector: c})
		go func() { _ = server.Serve(l) }()
		t.Cleanup(server.Stop)
		return "http://" + l.Addr().String()
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		c.mu.Lock()
		defer c.mu.Unlock()
		into := map[string]proto.Message{"/v1/traces": &c.traces, "/v1/metrics": &c.metrics}[r.URL.Path]
		if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(body, into); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// paths returns each span's name after those of its ancestors, and all that was received as text.
func (c *collector) paths() (paths map[string]bool, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	names, parents := map[string]string{}, map[string]string{}
	for _, resource := range c.traces.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				names[string(span.GetSpanId())], parents[string(span.GetSpanId())] = span.GetName(), string(span.GetParentSpanId())
			}
		}
	}
	paths = map[string]bool{}
	for id, path := range names {
		for id = parents[id]; id != ""; id = parents[id] {
			path = names[id] + "/" + path
		}
		paths[path] = true
	}
	return paths, c.traces.String() + c.metrics.String()
}

func TestTelemetryReachesACollector(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		a, c := newAgentRun(t,
			llmtest.Turn{Fail: llm.ErrRateLimit}, llmtest.Call("delegate", `{"task":"PRIVATE"}`),
			llmtest.Call("execute_bash", `{"command":"echo PRIVATE; cat key.txt"}`), llmtest.Say("PRIVATE"), llmtest.Turn{Fail: llm.ErrQuota},
		), &collector{}
		a.write("key.txt", testKey)
		a.env = append(a.env, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.listen(t, protocol), "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol,
			"OHFW_EVENT_STREAM_SHUTDOWN_TIMEOUT=120", "OHFW_LLM_NUM_RETRIES=1", "OHFW_LLM_RETRY_MIN_WAIT=0.01", "OHFW_LLM_RETRY_MAX_WAIT=0.01")
		a.want(exitFailed, "PRIVATE", "PRIVATE")
		paths, text := c.paths()
		const sub = "invoke_agent main/step/execute_tool delegate/invoke_agent delegate/step/"
		for _, path := range []string{"invoke_agent main/execute_tool recall", "invoke_agent main/step/chat scripted", sub + "chat scripted", sub + "execute_tool execute_bash"} {
			if !paths[path] {
				t.Errorf("%s: no %s in %v", protocol, path, paths)
			}
		}
		for _, want := range []string{"llm_quota", "llm_rate_limit", "process.exit.code", "gen_ai.client.token.usage", "ohfw.handler.duration", `"ohfw"`} {
			if !strings.Contains(text, want) {
				t.Errorf("%s: no %s in %s", protocol, want, text)
			}
		}
		if strings.Contains(text, "PRIVATE") || strings.Contains(text, testKey) || strings.Contains(text, a.dir) {
			t.Errorf("%s: %s", protocol, text)
		}
	}
}

func TestTelemetryNeverFailsARun(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://"
	for variables, warning := range map[string]string{
		endpoint + closedPort(t): "telemetry is being dropped",
		endpoint + closedPort(t) + " OTEL_EXPORTER_OTLP_PROTOCOL=grpc":            "telemetry is being dropped",
		endpoint + silent.Addr().String() + " OTEL_EXPORTER_OTLP_TIMEOUT=3600000": "telemetry is being dropped",
		endpoint + closedPort(t) + " OTEL_EXPORTER_OTLP_PROTOCOL=post":            "telemetry is off",
	} {
		a := newAgentRun(t, llmtest.Say("Done."))
		a.env = append(append(a.env, "OHFW_EVENT_STREAM_SHUTDOWN_TIMEOUT=0.5"), strings.Fields(variables)...)
		a.want(0, warning, "go")
	}
}
