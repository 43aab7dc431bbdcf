//go:build screenshots

package server

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
	"github.com/ohfw/ohfw/plugins"
	"github.com/ohfw/ohfw/plugins/sdk"
)

var screenshots = flag.String("screenshots", "", "the `folder` in which TestScreenshots puts timeline.png, dark.png and narrow.png")

const (
	pricesSource = `def total(prices, discount=0):
    """The discount is in percent."""
    gross = sum(prices)
    return gross - discount
`
	pricesTest = `from cart import total

got = total([40, 160], discount=10)
if got != 180:
    raise SystemExit(f"FAIL: 10% off 200 gave {got}, want 180")
print("ok: discounts are in percent")
`
)

// TestScreenshots draws the README's picture. Only the model is scripted, with its usage.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Fatal("name a folder with -screenshots")
	}
	workspace, think := t.TempDir(), filepath.Join(testenv.Root(), "examples", "wasm-think")
	must(t, plugins.Build(t.Context(), think))
	must(t, os.WriteFile(filepath.Join(workspace, "cart.py"), []byte(pricesSource), 0o600))
	must(t, os.WriteFile(filepath.Join(workspace, "test_cart.py"), []byte(pricesTest), 0o600))
	turns := []llmtest.Turn{
		llmtest.Say("It adds up a list of prices and applies a discount."),
		llmtest.Call("finish", `{"message":"The changelog is up to date."}`),
		llmtest.Call("execute_bash", `{"command":"python3 test_cart.py"}`),
		llmtest.Call("str_replace_editor", `{"command":"view","path":"src/cart.py"}`),
		llmtest.Call("execute_bash", `{"command":"grep -n discount cart.py"}`),
		llmtest.Call("think", `{"thought":"The discount is a percentage, but it is subtracted as an amount."}`),
		llmtest.Call("str_replace_editor", `{"command":"str_replace","path":"cart.py","old_str":"gross - discount","new_str":"gross * (1 - discount / 100)"}`),
		llmtest.Call("execute_bash", `{"command":"python3 test_cart.py"}`),
		llmtest.Call("execute_bash", `{"command":"git commit -am 'Apply discounts in percent' && git push"}`),
	}
	turns[6].Text = "Scale the sum instead of subtracting from it."
	for i := range turns {
		turns[i].Usage = &llm.Usage{PromptTokens: int64(2900 + 213*i), CompletionTokens: int64(41 + 7*i), Cost: new(0.0031 + 0.0004*float64(i))}
	}
	f := start(t, withModel(turns...), func(host *ohfw.Config, _ *Config) {
		host.Builtins, host.PluginDirs = []string{"shell", "files", "think"}, []string{think}
		host.Plugins = []sdk.Plugin{{Name: "policy", Guards: []sdk.Guard{{Name: "policy", Func: func(_ context.Context, call *sdk.Call) (sdk.Verdict, error) {
			if strings.Contains(call.Args.String("command"), "git push") {
				return sdk.Verdict{Decision: core.Ask, Reason: "git push changes a remote"}, nil
			}
			return sdk.Verdict{Decision: core.Allow}, nil
		}}}}}
	})
	for _, s := range [][2]string{{"explain-cart", "What does cart.py do?"}, {"changelog", "Check the changelog."}, {"fix-discount", "The discount test fails. Fix it, and push the fix."}} {
		f.call(201, "POST api/sessions", string(core.ObjectOf(map[string]string{"id": s[0], "workspace": workspace})))
		if s[0] == "explain-cart" {
			f.call(200, "POST api/sessions/explain-cart/actions?wait=60", `{"action":"think"}`) // compiles the plugin
		}
		f.call(200, "POST api/sessions/"+s[0]+"/messages?wait=60", `{"content":"`+s[1]+`"}`)
	}

	b := newTab(t)
	shoot := func(name, scheme string, width, height int64) {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
		must(t, err)
		b.run(chromedp.EmulateViewport(width, height, chromedp.EmulateScale(1.5)))
		b.eval(`new Promise(done => setTimeout(done, 1200))`, nil)
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		must(t, err)
		must(t, os.WriteFile(filepath.Join(*screenshots, name), shrink(t, picture), 0o644))
	}
	b.visit(f, "fix-discount")
	b.see(".ask", "git push")
	b.click(fmt.Sprint("#event-", f.page("fix-discount/events?kind=edit&direction=backward&limit=1").Events[0].ID))
	b.see("#detail .diff", "discount / 100")
	shoot("timeline.png", "light", 1440, 900)
	b.press("p")
	shoot("dark.png", "dark", 1440, 900)
	shoot("narrow.png", "light", 900, 900)
}

// shrink redraws a PNG in 256 colours: the commonest, skipping those close to one already taken.
func shrink(t *testing.T, picture []byte) []byte {
	full, err := png.Decode(bytes.NewReader(picture))
	must(t, err)
	counts, bounds := map[color.RGBA]int{}, full.Bounds()
	for y := range bounds.Dy() {
		for x := range bounds.Dx() {
			counts[color.RGBAModel.Convert(full.At(x, y)).(color.RGBA)]++
		}
	}
	var palette color.Palette
	taken := map[color.RGBA]bool{}
	for _, c := range slices.SortedFunc(maps.Keys(counts), func(a, b color.RGBA) int { return cmp.Compare(counts[b], counts[a]) }) {
		if cell := (color.RGBA{R: c.R / 20, G: c.G / 20, B: c.B / 20}); len(palette) < 256 && (!taken[cell] || counts[c] > 2000) {
			palette, taken[cell] = append(palette, c), true
		}
	}
	small := image.NewPaletted(bounds, palette)
	draw.Draw(small, bounds, full, image.Point{}, draw.Src)
	var out bytes.Buffer
	must(t, (&png.Encoder{CompressionLevel: png.BestCompression}).Encode(&out, small))
	return out.Bytes()
}
