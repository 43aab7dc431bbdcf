// Package telemetry reports a host's runs, steps, model calls, handlers and
// subscriber lag to OpenTelemetry, under version 1.41 of the GenAI conventions.
//
// It records names, ids, counts and times, and never a prompt, an argument, a
// result or an error's message. It neither reads nor sets the global providers.
package telemetry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/llm"
)

const scope = "github.com/ohfw/ohfw/telemetry"

// Attributes that the conventions have no name for.
const (
	keyKind       = attribute.Key("ohfw.action.kind")
	keyEvent      = attribute.Key("ohfw.event.id")
	keySource     = attribute.Key("ohfw.event.source")
	keyHandler    = attribute.Key("ohfw.handler")
	keyStep       = attribute.Key("ohfw.step")
	keyCause      = attribute.Key("ohfw.agent.cause")
	keyCost       = attribute.Key("ohfw.usage.cost")
	keySubscriber = attribute.Key("ohfw.subscriber")
)

// Config says where telemetry goes. A nil provider leaves its signal off.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// ModelName names the host's Config.Model, as "provider/NAME". Models that
	// Config.Provider opens are named by their settings.
	ModelName string
}

// Instrument makes the host that is opened from host report to cfg's providers.
// It wraps Model, Provider and OnSession, so set those first. With no provider,
// it changes nothing.
//
// Call stop after closing the host, and before shutting the providers down: it
// ends the spans that are still open.
func Instrument(host *ohfw.Config, cfg Config) (stop func(), err error) {
	if cfg.TracerProvider == nil && cfg.MeterProvider == nil {
		return func() {}, nil
	}
	r, err := newRecorder(cfg)
	if err != nil {
		return nil, err
	}
	if host.Model != nil {
		host.Model = r.wrap(host.Model, llm.Config{Model: cfg.ModelName})
	}
	if open := host.Provider; open != nil {
		host.Provider = func(settings llm.Config) (llm.Model, error) {
			model, err := open(settings)
			if err != nil {
				return nil, err
			}
			return r.wrap(model, settings), nil
		}
	}
	next := host.OnSession
	host.OnSession = func(s *ohfw.Session) error {
		if err := r.watch(s.Stream()); err != nil || next == nil {
			return err
		}
		return next(s)
	}
	return r.stop, nil
}

// recorder holds one host's instruments and open sessions.
type recorder struct {
	tracer trace.Tracer

	callTime, firstChunk, runTime, stepTime, handlerTime metric.Float64Histogram
	tokens                                               metric.Int64Histogram
	cost                                                 metric.Float64Counter
	lag, failures                                        metric.Int64ObservableGauge
	observing                                            metric.Registration

	mu       sync.Mutex
	sessions map[string]*session
}

func newRecorder(cfg Config) (*recorder, error) {
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = tracenoop.NewTracerProvider()
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = metricnoop.NewMeterProvider()
	}
	r := &recorder{tracer: cfg.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)), sessions: map[string]*session{}}
	meter := cfg.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))

	var errs [10]error
	seconds := func(name, description string, bounds []float64) (metric.Float64Histogram, error) {
		return meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
	}
	calls, wide := series(0.01, 2, 14), series(0.0001, 4, 14)
	r.callTime, errs[0] = seconds("gen_ai.client.operation.duration", "Duration of a model call, retries included.", calls)
	r.firstChunk, errs[1] = seconds("gen_ai.client.operation.time_to_first_chunk", "Time until a model's first text.", calls)
	r.runTime, errs[2] = seconds("ohfw.agent.run.duration", "Duration of an agent's work on a task.", wide)
	r.stepTime, errs[3] = seconds("ohfw.agent.step.duration", "Duration of a model's reply and its actions.", wide)
	r.handlerTime, errs[4] = seconds("ohfw.handler.duration", "Duration of an action, from its turn or approval to its answer.", wide)
	r.tokens, errs[5] = meter.Int64Histogram("gen_ai.client.token.usage", metric.WithUnit("{token}"),
		metric.WithDescription("Input and output tokens of a model call."), metric.WithExplicitBucketBoundaries(series(1, 4, 14)...))
	r.cost, errs[6] = meter.Float64Counter(string(keyCost), metric.WithUnit("{USD}"), metric.WithDescription("Cost of the model calls whose price is known."))
	r.lag, errs[7] = meter.Int64ObservableGauge("ohfw.subscriber.lag", metric.WithUnit("{event}"),
		metric.WithDescription("Events past a subscriber's place, in the open session where it is furthest behind."))
	r.failures, errs[8] = meter.Int64ObservableGauge("ohfw.subscriber.failures", metric.WithUnit("{failure}"),
		metric.WithDescription("Failures of a subscriber in the open sessions."))
	r.observing, errs[9] = meter.RegisterCallback(r.observe, r.lag, r.failures)
	return r, errors.Join(errs[:]...)
}

// series returns n bounds of a histogram, each factor times the last.
func series(first, factor float64, n int) []float64 {
	bounds := make([]float64, n)
	for i := range bounds {
		bounds[i], first = first, first*factor
	}
	return bounds
}

func (r *recorder) observe(_ context.Context, o metric.Observer) error {
	lag, failures := map[string]int64{}, map[string]int64{}
	for _, s := range r.open() {
		for _, status := range s.log.Subscribers() {
			lag[status.ID] = max(lag[status.ID], status.Lag)
			failures[status.ID] += status.Failures
		}
	}
	for id := range lag {
		which := metric.WithAttributes(keySubscriber.String(id))
		o.ObserveInt64(r.lag, lag[id], which)
		o.ObserveInt64(r.failures, failures[id], which)
	}
	return nil
}

func (r *recorder) open() []*session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.sessions))
}

func (r *recorder) find(id string) *session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sessions[id]
}

func (r *recorder) stop() {
	_ = r.observing.Unregister() // A callback that stays finds no session.
	for _, s := range r.open() {
		s.close()
	}
}
