package registry_test

import (
	"bytes"
	"context"
	"errors"
	"image"
	"image/png"
	"slices"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func TestWhatIsSmallOnlyUntilDecodedIsRefused(t *testing.T) {
	var file bytes.Buffer
	_ = png.Encode(&file, image.NewGray16(image.Rect(0, 0, 1000, 100)))
	draw := handler("draw", func(context.Context, *core.Call) (core.Result, error) {
		return core.Result{Images: slices.Repeat([][]byte{file.Bytes()}, 321)}, nil
	})
	s := start(t, stream.Config{}, registry.Plugin{Handlers: []registry.Handler{draw, echo()}})
	if _, err := s.do("draw", ""); !errors.Is(err, core.ErrTooLarge) || !strings.Contains(err.Error(), "64 million pixels") {
		t.Errorf("many images: %v", err)
	}
	if _, err := s.do("echo", core.Object(`{"text":"","list":[`+strings.Repeat(`"",`, 1<<20)+`""]}`)); err == nil || !strings.Contains(err.Error(), "names and values") {
		t.Errorf("many values: %v", err)
	}
	if _, err := s.do("echo", core.Object(`{"text":"\"`+strings.Repeat(",", 1<<20)+`","list":[""]}`)); err != nil {
		t.Errorf("one long value: %v", err)
	}
}
