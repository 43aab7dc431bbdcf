package trajectory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ohfw/ohfw/stream"
	"github.com/ohfw/ohfw/trajectory"
)

func Example() {
	ctx, store := context.Background(), stream.NewMemoryStore()
	_, err := trajectory.Check(ctx, "testdata/hung.json", func(f trajectory.Finding) {
		fmt.Printf("event %d: %s\n", f.Event, f.Problem)
	})
	if err != nil {
		log.Fatal(err)
	}
	made, err := trajectory.Import(ctx, trajectory.ImportConfig{Store: store, Path: "testdata/hung.json", Session: "hung"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(made[0].Events, "events,", made[0].Interrupted, "interrupted")
	fmt.Println(trajectory.Fork(ctx, store, "hung", "retry", 1))
	// Output:
	// event 3: the run action has no observation
	// 3 events, 1 interrupted
	// cannot fork there: at event 1, action 1 has no answer yet; the nearest valid point is 0 or 2
}
