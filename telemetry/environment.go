package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"

	"github.com/ohfw/ohfw/internal/plain"
	"github.com/ohfw/ohfw/internal/secret"
)

const (
	otlp         = "OTEL_EXPORTER_OTLP_"
	protocolHTTP = "http/protobuf"
	protocolGRPC = "grpc"
	warnEvery    = 10 * time.Minute
)

// Exporter sends telemetry to a collector, in the background.
type Exporter struct {
	// Config holds a provider for each signal that is on. Pass it to [Instrument].
	Config

	log       *slog.Logger
	secrets   secret.Set
	warning   sync.Mutex // held until a warning is written, so that Shutdown does not outrun it
	warned    time.Time
	shutdowns []func(context.Context) error
}

// FromEnvironment returns the OTLP exporter that the standard OTEL_* variables
// ask for, or nil if they ask for none. The error names a variable that is wrong.
//
// It waits for no collector. What cannot be sent is dropped, and the logger, by
// default slog's, hears of that at most once in ten minutes.
func FromEnvironment(ctx context.Context, logger *slog.Logger) (*Exporter, error) {
	if strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") {
		return nil, nil
	}
	e := &Exporter{log: cmp.Or(logger, slog.Default())}
	traces, err := e.protocol("TRACES")
	if err != nil {
		return nil, err
	}
	metrics, err := e.protocol("METRICS")
	if err != nil || traces == "" && metrics == "" {
		return nil, err
	}
	service, err := resource.New(ctx, resource.WithAttributes(semconv.ServiceName("ohfw")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, errors.New("OTEL_RESOURCE_ATTRIBUTES is malformed; write it as NAME=VALUE,NAME=VALUE")
	}
	if err := errors.Join(e.exportTraces(ctx, traces, service), e.exportMetrics(ctx, metrics, service)); err != nil {
		e.Shutdown(ctx)
		return nil, errors.New(e.secrets.Hide(err.Error()))
	}
	return e, nil
}

func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// protocol checks a signal's variables, and returns its protocol, or "" if it is off.
// The exporters would print a malformed value, and then use their default address.
func (e *Exporter) protocol(signal string) (string, error) {
	own, exporters := otlp+signal+"_", "OTEL_"+signal+"_EXPORTER"
	switch chosen := strings.ToLower(getenv(exporters)); {
	case chosen == "none", chosen == "" && getenv(own+"ENDPOINT") == "" && getenv(otlp+"ENDPOINT") == "":
		return "", nil
	case chosen != "" && chosen != "otlp":
		return "", fmt.Errorf("%s is %.40q; set it to otlp or none", exporters, chosen)
	}
	for _, prefix := range []string{own, otlp} {
		if endpoint := getenv(prefix + "ENDPOINT"); endpoint != "" {
			u, err := url.Parse(endpoint)
			if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
				return "", fmt.Errorf("%sENDPOINT is not a URL; write it as http://HOST:PORT or https://HOST:PORT", prefix)
			}
		}
		if err := e.hideHeaders(prefix + "HEADERS"); err != nil {
			return "", err
		}
	}
	name := own + "PROTOCOL"
	if getenv(name) == "" {
		name = otlp + "PROTOCOL"
	}
	protocol := strings.ToLower(cmp.Or(getenv(name), protocolHTTP))
	if protocol != protocolHTTP && protocol != protocolGRPC {
		return "", fmt.Errorf("%s is %.40q; set it to %s or %s", name, protocol, protocolHTTP, protocolGRPC)
	}
	return protocol, nil
}

// hideHeaders keeps the values of a list of headers out of warnings.
func (e *Exporter) hideHeaders(variable string) error {
	if getenv(variable) == "" {
		return nil
	}
	for header := range strings.SplitSeq(getenv(variable), ",") {
		name, escaped, found := strings.Cut(header, "=")
		value, err := url.PathUnescape(escaped)
		if !found || err != nil || len(strings.Fields(name)) != 1 {
			return fmt.Errorf("%s is malformed; write it as NAME=VALUE,NAME=VALUE, with the values percent-encoded", variable)
		}
		e.secrets.Add(strings.Fields(value)...)
	}
	return nil
}

func (e *Exporter) exportTraces(ctx context.Context, protocol string, service *resource.Resource) (err error) {
	var to sdktrace.SpanExporter
	switch protocol {
	case protocolHTTP:
		to, err = otlptracehttp.New(ctx)
	case protocolGRPC:
		to, err = otlptracegrpc.New(ctx)
	}
	if to != nil && err == nil {
		provider := sdktrace.NewTracerProvider(sdktrace.WithResource(service), sdktrace.WithBatcher(spanExporter{to, e}))
		e.TracerProvider, e.shutdowns = provider, append(e.shutdowns, provider.Shutdown)
	}
	return err
}

func (e *Exporter) exportMetrics(ctx context.Context, protocol string, service *resource.Resource) (err error) {
	var to sdkmetric.Exporter
	switch protocol {
	case protocolHTTP:
		to, err = otlpmetrichttp.New(ctx)
	case protocolGRPC:
		to, err = otlpmetricgrpc.New(ctx)
	}
	if to != nil && err == nil {
		provider := sdkmetric.NewMeterProvider(sdkmetric.WithResource(service), sdkmetric.WithReader(sdkmetric.NewPeriodicReader(metricExporter{to, e})))
		e.MeterProvider, e.shutdowns = provider, append(e.shutdowns, provider.Shutdown)
	}
	return err
}

// Shutdown sends what is left, and returns when that is done or ctx ends.
func (e *Exporter) Shutdown(ctx context.Context) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		var wg sync.WaitGroup
		for _, shutdown := range e.shutdowns {
			wg.Go(func() {
				if err := shutdown(ctx); err != nil {
					e.exported(err)
				}
			})
		}
		wg.Wait()
	}()
	select {
	case <-done:
	case <-ctx.Done():
		e.exported(errors.New("the collector did not answer in time"))
	}
}

// exported takes an export's outcome, which would otherwise go to OpenTelemetry's global handler.
func (e *Exporter) exported(err error) {
	e.warning.Lock()
	defer e.warning.Unlock()
	if err != nil && time.Since(e.warned) >= warnEvery {
		e.warned = time.Now()
		e.log.Warn("telemetry is being dropped; check "+otlp+"ENDPOINT and "+otlp+"PROTOCOL", "error", plain.Line(e.secrets.Hide(err.Error()), 300))
	}
}

type spanExporter struct {
	sdktrace.SpanExporter
	owner *Exporter
}

func (x spanExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	x.owner.exported(x.SpanExporter.ExportSpans(ctx, spans))
	return nil
}

type metricExporter struct {
	sdkmetric.Exporter
	owner *Exporter
}

func (x metricExporter) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	x.owner.exported(x.Exporter.Export(ctx, metrics))
	return nil
}
