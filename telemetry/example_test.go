package telemetry_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/telemetry"
)

func Example() {
	ctx, spans := context.Background(), tracetest.NewSpanRecorder()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	model := llmtest.New(llmtest.Call("think", `{"thought":"Easy."}`), llmtest.Say("Done."))

	cfg := ohfw.Config{Model: model, Builtins: []string{"think"}}
	stop, err := telemetry.Instrument(&cfg, telemetry.Config{TracerProvider: tracers, ModelName: "openai/gpt-6-luna"})
	if err != nil {
		log.Fatal(err)
	}
	host, err := ohfw.Open(ctx, cfg)
	if err != nil {
		log.Fatal(err)
	}
	session, err := host.Session(ctx, ohfw.SessionConfig{})
	if err == nil {
		_, err = session.Run(ctx, "Think first.")
	}
	fmt.Println(err, host.Close(ctx))
	stop()

	for _, span := range spans.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// <nil> <nil>
	// chat gpt-6-luna
	// execute_tool think
	// step
	// chat gpt-6-luna
	// step
	// invoke_agent main
}
