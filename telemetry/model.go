package telemetry

import (
	"cmp"
	"context"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/llm"
)

// model records the calls of the model that it wraps.
type model struct {
	*recorder
	inner    llm.Model
	name     string               // of its spans
	labels   []attribute.KeyValue // for spans and metrics; the first is the operation
	settings []attribute.KeyValue // for spans
}

func (r *recorder) wrap(inner llm.Model, cfg llm.Config) llm.Model {
	provider, name := split(cfg)
	m := &model{recorder: r, inner: inner, name: strings.TrimSpace("chat " + name)}
	m.labels = []attribute.KeyValue{semconv.GenAIOperationNameChat, semconv.GenAIProviderNameKey.String(provider)}
	if name != "" {
		m.labels = append(m.labels, semconv.GenAIRequestModel(name))
	}
	if base, err := url.Parse(strings.TrimSpace(cfg.BaseURL)); err == nil && base.Host != "" {
		port, _ := strconv.Atoi(cmp.Or(base.Port(), map[string]string{"http": "80", "https": "443"}[base.Scheme]))
		m.labels = append(m.labels, semconv.ServerAddress(base.Hostname()), semconv.ServerPort(port))
	}
	m.labels = slices.Clip(m.labels)
	if cfg.MaxOutputTokens > 0 {
		m.settings = append(m.settings, semconv.GenAIRequestMaxTokensKey.Int64(cfg.MaxOutputTokens))
	}
	if cfg.Temperature != nil {
		m.settings = append(m.settings, semconv.GenAIRequestTemperature(*cfg.Temperature))
	}
	if cfg.TopP != nil {
		m.settings = append(m.settings, semconv.GenAIRequestTopP(*cfg.TopP))
	}
	return m
}

// split returns a model's provider, as the conventions spell it, and its name there.
func split(cfg llm.Config) (provider, name string) {
	whole, custom := strings.TrimSpace(cfg.Model), strings.TrimSpace(cfg.CustomLLMProvider)
	provider, name, found := strings.Cut(whole, "/")
	switch {
	case whole == "":
		return unknown, ""
	case custom != "" && (!found || !strings.EqualFold(provider, custom)):
		provider, name = custom, whole
	case !found && strings.HasPrefix(whole, "claude"):
		provider, name = "anthropic", whole
	case !found:
		provider, name = "openai", whole
	}
	provider = strings.ToLower(provider)
	return cmp.Or(map[string]string{"azure": "azure.ai.openai", "gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}[provider], provider), name
}

// Facts passes on those of the wrapped model.
func (m *model) Facts() llm.Facts { return llm.FactsOf(m.inner) }

// Close closes the wrapped model, if it can be closed.
func (m *model) Close() error {
	if closer, ok := m.inner.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// Generate implements [llm.Model]. The wrapped model finds the call's span in its context.
func (m *model) Generate(ctx context.Context, req *llm.Request) (*llm.Reply, error) {
	s := m.find(req.Session)
	start := func(parent *span, at time.Time) *call {
		_, started := m.tracer.Start(parent.context(ctx), m.name, trace.WithTimestamp(at), trace.WithSpanKind(trace.SpanKindClient),
			trace.WithAttributes(m.labels...), trace.WithAttributes(m.settings...))
		if s != nil {
			started.SetAttributes(s.conversation())
		}
		return &call{span: &span{started, at}, model: m, session: s}
	}
	var c *call
	if s == nil {
		c = start(nil, time.Now())
	} else if c = s.calling(ctx, req.Agent, start); c == nil {
		return m.inner.Generate(ctx, req)
	}
	reply, err := m.inner.Generate(c.context(ctx), c.overhear(*req))
	c.end(time.Now(), reply, err)
	return reply, err
}

// call is one model call, retries included.
type call struct {
	*span
	model   *model
	session *session // nil outside a session
	ended   sync.Once
}

// overhear returns a copy of req whose callbacks also tell c.
func (c *call) overhear(req llm.Request) *llm.Request {
	onText, onRetry, heard := req.OnText, req.OnRetry, false
	req.OnText = func(text string) {
		if !heard {
			heard = true
			waited := time.Since(c.start).Seconds()
			c.SetAttributes(semconv.GenAIResponseTimeToFirstChunk(waited))
			c.model.firstChunk.Record(c.context(context.Background()), waited, metric.WithAttributes(c.model.labels...))
		}
		if onText != nil {
			onText(text)
		}
	}
	req.OnRetry = func(retry llm.Retry) {
		attrs := []attribute.KeyValue{attribute.Int("ohfw.retry.attempt", retry.Attempt), attribute.Float64("ohfw.retry.delay", retry.Delay.Seconds())}
		if retry.Cause != nil {
			attrs = append(attrs, semconv.ErrorTypeKey.String(string(retry.Cause.ID)))
		}
		if c.AddEvent("ohfw.retry", trace.WithAttributes(attrs...)); onRetry != nil {
			onRetry(retry)
		}
	}
	return &req
}

// end records the call's outcome, unless it has one already.
func (c *call) end(at time.Time, reply *llm.Reply, err error) {
	c.ended.Do(func() {
		m, labels := c.model, c.model.labels
		if err != nil || reply == nil {
			c.finish(at, failureOf(err), m.callTime, labels...)
			return
		}
		if reply.Model != "" {
			labels = slices.Clip(append(labels, semconv.GenAIResponseModel(c.session.text(reply.Model))))
		}
		if reply.ID != "" {
			c.SetAttributes(semconv.GenAIResponseID(c.session.text(reply.ID)))
		}
		ctx, used := c.context(context.Background()), reply.Usage
		c.SetAttributes(
			semconv.GenAIResponseFinishReasons(finishReason(reply)),
			semconv.GenAIUsageInputTokensKey.Int64(used.PromptTokens),
			semconv.GenAIUsageOutputTokensKey.Int64(used.CompletionTokens),
			semconv.GenAIUsageCacheReadInputTokensKey.Int64(used.CacheReadTokens),
			semconv.GenAIUsageCacheCreationInputTokensKey.Int64(used.CacheWriteTokens),
		)
		m.tokens.Record(ctx, used.PromptTokens, metric.WithAttributes(append(labels, semconv.GenAITokenTypeInput)...))
		m.tokens.Record(ctx, used.CompletionTokens, metric.WithAttributes(append(labels, semconv.GenAITokenTypeOutput)...))
		if used.Cost != nil && *used.Cost >= 0 {
			c.SetAttributes(keyCost.Float64(*used.Cost))
			m.cost.Add(ctx, *used.Cost, metric.WithAttributes(labels...))
		}
		c.finish(at, "", m.callTime, labels...)
	})
}

func failureOf(err error) string {
	if err == nil {
		return string(llm.ErrBadReply)
	}
	if id := llm.IDOf(err); id != "" {
		return string(id)
	}
	if id := core.IDOf(err); id != core.ErrHandlerFailed {
		return string(id)
	}
	return semconv.ErrorTypeOther.Value.AsString()
}

func finishReason(reply *llm.Reply) string {
	switch {
	case reply.Truncated:
		return "length"
	case len(reply.ToolCalls) > 0:
		return "tool_call"
	}
	return "stop"
}
