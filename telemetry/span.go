package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"
)

// span is an operation that is both traced and timed.
type span struct {
	trace.Span
	start time.Time
}

// begin starts a span at a time, under parent or, if that is nil, in a new trace.
func (r *recorder) begin(parent *span, name string, at time.Time, attrs ...attribute.KeyValue) *span {
	_, started := r.tracer.Start(parent.context(context.Background()), name, trace.WithTimestamp(at), trace.WithAttributes(attrs...))
	return &span{started, at}
}

// context returns ctx with s, if there is one, as its span.
func (s *span) context(ctx context.Context) context.Context {
	if s == nil {
		return ctx
	}
	return trace.ContextWithSpan(ctx, s.Span)
}

// finish ends s and records its duration. failure is an error's id, or empty.
// The labels go on both the span and the measurement, so they must have few values.
func (s *span) finish(at time.Time, failure string, durations metric.Float64Histogram, labels ...attribute.KeyValue) {
	if failure != "" {
		labels = append(labels, semconv.ErrorTypeKey.String(failure))
		s.SetStatus(codes.Error, failure)
	}
	at = later(at, s.start)
	s.SetAttributes(labels...)
	s.End(trace.WithTimestamp(at))
	durations.Record(s.context(context.Background()), at.Sub(s.start).Seconds(), metric.WithAttributes(labels...))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
