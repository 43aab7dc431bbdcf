package server

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ohfw/ohfw"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/llm"
	"github.com/ohfw/ohfw/llm/llmtest"
)

func TestPage(t *testing.T) {
	shared := newTab(t)
	for name, test := range map[string]func(*testing.T, *tab){
		"keyboard": byKeyboard, "text": textStaysText, "long": longLog, "switch": switching,
		"list": sessionList, "token": wrongToken, "outage": outage, "small": smallWindow, "host": allowAHost,
	} {
		t.Run(name, func(t *testing.T) {
			b := &tab{t, shared.ctx}
			test(t, b)
			b.eval("sessionStorage.clear()", nil) // The next server may get the same port.
			b.run(chromedp.Navigate("about:blank"))
		})
	}
}

// byKeyboard goes from the token to a fork without the mouse.
func byKeyboard(t *testing.T, b *tab) {
	f := start(t, withModel(llmtest.Call("risky", `{"text":"first"}`), llmtest.Call("risky", `{"text":"second"}`),
		llmtest.Call("gate", `{"text":"compiling\n"}`), llmtest.Turn{Text: "It is done.", Usage: &llm.Usage{PromptTokens: 900, CacheReadTokens: 800}}))
	b.run(chromedp.Navigate(strings.TrimSuffix(f.url, "/")))
	b.see("#login", "needs its token")
	b.press(f.Token(), kb.Enter)
	b.until(`!document.querySelector("dialog[open]") && document.querySelector("#kinds option")`)

	b.press("n", "a b", kb.Enter)
	b.see("#create-error", "not a valid name")
	b.press(kb.Backspace, kb.Backspace, kb.Enter)
	b.until(`document.activeElement.id === "message"`)
	b.see("#facts", "0 events")
	b.until(`!document.querySelector("#notice").checkVisibility()`)
	b.press("Go.", kb.Enter)
	b.see(".ask", "first")
	b.see(".row.open", "awaits approval")
	b.press(kb.Escape, "a", "Too soon.", kb.Tab, kb.Enter)
	b.see(".row.bad", "Too soon.")
	b.see(".ask", "second")
	b.press("a", kb.Tab, kb.Tab, kb.Enter)
	b.see("#progress", "compiling")
	b.see(".row.open", "pending")
	close(f.release)
	b.see("#facts", "awaiting user input")
	b.see("#facts", "tokens in (800 cached)")
	b.see(".row.observation .meta", "fixture · ")
	b.see("#sessions", "Go.")

	answer := f.page("a/events?q=released").Events[0]
	b.press("/", "RELEASED", kb.Enter)
	b.see("#found", "1 found")
	b.press(kb.ArrowDown)
	b.selected(answer.ID)
	b.see("#detail .chain", "Go.")
	b.press("c")
	b.selected(answer.Cause.ID)
	b.press("p")
	b.see("#plugins .card", "echo, gate, risky")
	b.see("#plugins .card", "lag 0")
	b.press(kb.Escape, kb.Enter)
	b.until(`document.activeElement.id === "detail"`)
	b.eval(`document.querySelector("#detail > :last-child button").focus()`, nil)
	b.press(kb.Enter)
	b.see("#notice", fmt.Sprintf("fork of a at event %d", answer.ID))
}

func textStaysText(t *testing.T, b *tab) {
	var fetched atomic.Int64
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Add(1) }))
	defer elsewhere.Close()
	var picture bytes.Buffer
	must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 7, 5))))

	const markup = `</pre><img class=planted src=x onerror="window.ran=1"><script>window.ran=1</script>`
	all := map[string]any{"content": markup, markup: markup, "diff": "@@\n+" + markup, "image_urls": []string{elsewhere.URL, "data:image/svg+xml;base64,AAAA", "javascript:ran=1"}}
	odd := core.Object(`{"metadata":7,"diff":[],"image_urls":{"a":1},"agent_state":{"toString":1},"args":"x","thought":[null],"__proto__":{"a":1}}`)
	events := []core.Event{
		core.NewAction(core.SourceUser, "message", all),
		{Source: core.SourceAgent, Action: markup, Args: core.ObjectOf(all), Agent: markup, Plugin: markup},
		{Source: core.SourceEnvironment, Observation: markup, Cause: core.RefTo(1), Content: markup, Extras: core.ObjectOf(all), Handler: markup},
		{Source: core.SourceAgent, Action: "constructor", Args: odd, More: `{"llm_metrics":{"token_usages":[{"model":{},"prompt_tokens":"x"}]},"thought":{}}`},
		{Source: core.SourceEnvironment, Observation: "run", Cause: core.RefTo(3), Extras: odd},
		core.NewObservation(core.KindAgentStateChanged, "", odd),
		core.NewObservation(core.KindGuardVerdict, markup, odd),
		core.NewObservation("browse", strings.Repeat("long ", 50_000), map[string]any{"image_urls": []string{"data:image/png;base64," + base64.StdEncoding.EncodeToString(picture.Bytes())}}),
	}
	f := start(t)
	f.write("s", len(events), func(i int64) core.Event { return events[i] })
	b.visit(f, "s")
	b.see("#title", markup)
	b.see("#sessions", markup)
	for id := range int64(len(events)) {
		b.click(fmt.Sprint("#event-", id))
		b.selected(id)
		if id < 3 {
			b.see("#detail .card", markup)
			b.until(`!document.querySelector("#detail img")`)
		}
	}
	b.until(`document.querySelector("#detail img").naturalWidth === 7`)
	b.see("#detail button", "Show more")

	// What is approved must read as what runs.
	f.call(202, "POST api/sessions/s/actions", `{"action":"risky","args":{"text":"echo \u202esafe\r\u001b[2K"}}`)
	b.see(".ask", `echo \u{202e}safe\u{d}\u{1b}[2K`)
	b.until(`!window.ran && !document.querySelector(".planted") && document.querySelector("#notice").hidden && !location.href.includes("token")`)
	if fetched.Load() > 0 {
		t.Error("the page fetched an address from an event")
	}
}

func longLog(t *testing.T, b *tab) {
	f := start(t)
	f.write("s", 100_000, steps)
	b.visit(f, "s")
	b.see("#event-99999", "shell · 1.0 ms")
	b.press(kb.Home)
	b.selected(0)
	b.eval(`(view => view.scrollTop = view.scrollHeight / 2)(document.querySelector("#timeline"))`, nil)
	b.see("#event-50001", "Step 25000 is done.")
	b.press("/", "#77777", kb.Enter)
	b.selected(77777)
	b.press(kb.End)
	b.selected(99999)
	b.until(`document.querySelectorAll("*").length < 1200`)

	// A search loads older matches as the view nears them, and takes in new ones.
	b.eval(`document.querySelector("#search").value = ""`, nil)
	b.press("/", "00 is", kb.Enter)
	b.see("#found", "200+ found")
	b.press(kb.Home)
	b.see("#found", "400+ found")
	b.see(".row[aria-selected=true]", "Step 30000 is done.")
	f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo","args":{"text":"100 is new"}}`)
	b.see("#found", "402+ found")
	b.press(kb.End)
	b.see(".row[aria-selected=true]", "100 is new")

	// A broken connection loses nothing.
	f.web.CloseClientConnections()
	_, err := f.host.Live("s").Do(t.Context(), "echo", textArgs{"200 is late"})
	must(t, err)
	b.see(".row.observation", "200 is late")
	b.see("#found", "404+ found")
}

// switching leaves nothing of one session in the next.
func switching(t *testing.T, b *tab) {
	f := start(t)
	f.write("a", 1000, steps)
	f.write("b", 3000, steps)
	b.visit(f, "a")
	b.press("/", "#500", kb.Enter)
	b.selected(500)
	b.click(`#sessions a[href$="=b"]`)
	b.see("#event-2999", "Step 1499 is done.")
	b.until(`document.querySelector("#latest").hidden && document.title === "b · ohfw"`)

	b.eval(`location.hash = "session=missing"`, nil)
	b.see("#notice", `no session "missing"`)
	b.until(`document.title === "ohfw"`)
	b.press("n", "missing", kb.Enter)
	b.see("#title", "missing")
}

func sessionList(t *testing.T, b *tab) {
	f := start(t)
	f.create("a")
	f.create("b")
	b.visit(f, "a")
	b.see("#sessions [aria-current]", "0 events")
	f.call(200, "POST api/sessions/a/actions?wait=60", `{"action":"echo"}`)
	b.see("#sessions [aria-current]", "2 events")

	// The press that brings the window to the front also has the list read again.
	b.clickAround(`#sessions a[href$="=b"]`, func() {
		b.eval(`new Promise(done => {
			const json = Response.prototype.json;
			Response.prototype.json = async function () {
				const body = await json.call(this);
				if (body.sessions) setTimeout(done);
				return body;
			};
			dispatchEvent(new Event("focus"));
		})`, nil)
	})
	b.see("#title", "b")
}

func wrongToken(t *testing.T, b *tab) {
	f := start(t)
	f.create("s")
	b.run(chromedp.Navigate(f.url))
	b.see("#login", "needs its token")
	b.until(`!document.querySelector("#login").textContent.includes("refused")`)
	b.press("wrong", kb.Enter)
	b.see("#login", "refused")

	// The right token arrives while a request with the wrong one is under way.
	b.eval(fmt.Sprintf(`{
		const send = fetch;
		window.fetch = async (...request) => {
			window.fetch = send;
			const response = await send(...request);
			await new Promise(done => { addEventListener("hashchange", done); location.hash = "token=%s"; });
			return response;
		};
		dispatchEvent(new Event("focus"));
	}`, f.Token()), nil)
	b.see("#facts", "0 events")
	b.until(`!document.querySelector("dialog[open]")`)
}

func outage(t *testing.T, b *tab) {
	f := start(t)
	f.write("s", 10, steps)
	f.write("gone", 10, steps)
	b.visit(f, "s")
	// Requests fail if their address holds window.down. With window.back, the stream's next attempt ends that.
	b.eval(`{
		const send = fetch;
		window.fetch = (url, init) => {
			if (window.back && url.includes("/stream")) window.down = window.back = null;
			return window.down && url.includes(window.down) ? Promise.reject(new TypeError()) : send(url, init);
		};
	}`, nil)
	fail := func(part string) { b.eval(fmt.Sprintf("window.down = %q", part), nil) }
	back := func() { b.eval("window.back = true", nil) }
	drop := func() {
		fail("api/")
		eventually(t, "the stream is down", func() (down bool) {
			f.web.CloseClientConnections()
			b.eval(`document.querySelector("#facts").textContent.includes("reconnecting")`, &down)
			return down
		})
		http.DefaultClient.CloseIdleConnections()
	}
	// Once an event has come, the stream is there to take progress.
	f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo"}`)
	b.see("#event-11", "fixture")
	f.call(202, "POST api/sessions/s/actions", `{"action":"gate","args":{"text":"compiling"}}`)
	b.see("#progress", "compiling")

	drop()
	b.until(`document.querySelector("#progress").hidden`)
	b.press("/", "is done", kb.Enter)
	b.see("#notice", "does not answer")
	back()
	b.see("#found", "5 found")
	b.until(`document.querySelector("#notice").hidden`)
	close(f.release)

	// The stream brings a last event, which the search cannot fetch any more.
	fail("/events")
	f.call(200, "POST api/sessions/s/actions?wait=60", `{"action":"echo","args":{"text":"It is done."}}`)
	b.see("#facts", "16 events")
	drop()
	back()
	b.see("#found", "7 found")

	// A session that is chosen meanwhile opens later.
	fail("api/")
	b.eval(`location.hash = "session=gone"`, nil)
	b.until(`document.querySelector("#session").hidden`)
	b.see("#notice", "does not answer")
	fail("")
	b.see("#facts", "10 events")

	// The server comes back without the session.
	drop()
	must(t, os.Remove(f.files.Path("gone")))
	back()
	b.see("#notice", `no session "gone"`)
}

// smallWindow has a long action wait for approval where there is little room.
func smallWindow(t *testing.T, b *tab) {
	defer b.run(chromedp.EmulateViewport(1440, 900))
	b.run(chromedp.EmulateViewport(800, 600))
	f := start(t)
	f.create("s")
	f.call(202, "POST api/sessions/s/actions", `{"action":"risky","args":{"text":"`+strings.Repeat(`line\n`, 50)+`"}}`)
	b.visit(f, "s")
	b.see(".ask", "line")
	b.until(`document.querySelector("#composer").getBoundingClientRect().bottom <= document.querySelector("aside").getBoundingClientRect().top + 1`)
	b.run(chromedp.EmulateViewport(280, 600))
	b.until(`(chip => chip.scrollWidth <= chip.clientWidth)(document.querySelector(".ask .chip"))`)
	b.until(`document.querySelector("#search").offsetWidth >= 120`)
}

// BenchmarkScrolling scrolls by three rows a frame, and reports the time between frames.
func BenchmarkScrolling(b *testing.B) {
	for _, n := range []int{1000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			f := start(b)
			f.write("s", n, steps)
			page := newTab(b)
			page.visit(f, "s")
			var got struct{ Median, P95, Elements float64 }
			for b.Loop() {
				page.press(kb.End)
				page.selected(int64(n - 1))
				page.eval(fmt.Sprintf(`(async () => {
					const view = document.querySelector("#timeline"), frames = [], step = 3 * view.scrollHeight / %d;
					let elements = 0;
					for (let last = await new Promise(requestAnimationFrame); frames.length < 300; ) {
						view.scrollTop -= step;
						const now = await new Promise(requestAnimationFrame);
						frames.push(now - last);
						[last, elements] = [now, Math.max(elements, document.getElementsByTagName("*").length)];
					}
					frames.sort((a, b) => a - b);
					return {Median: frames[150], P95: frames[285], Elements: elements};
				})()`, n), &got)
			}
			page.press(kb.Home)
			page.selected(0)
			for unit, value := range map[string]float64{"ns/op": 0, "median-ms": got.Median, "p95-ms": got.P95, "elements": got.Elements} {
				b.ReportMetric(value, unit)
			}
		})
	}
}

// allowAHost answers a command's question about the network.
func allowAHost(t *testing.T, b *tab) {
	testenv.Need(t, "curl")
	testenv.Namespaces(t)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the page") }))
	defer site.Close()
	f := start(t, func(host *ohfw.Config, _ *Config) { host.Builtins, host.Attended = []string{"shell"}, true })
	fetch := `{"action":"run","args":{"command":"curl -s ` + site.URL + `"}}`
	f.create("s")
	f.call(202, "POST api/sessions/s/actions", fetch)
	b.visit(f, "s")
	b.see(".ask", "wants to reach localhost:")
	b.press(kb.Escape, "a", kb.Tab, kb.Tab, kb.Enter) // Always allow
	b.see(".row.observation", "the page")
	f.create("other")
	if got := f.call(200, "POST api/sessions/other/actions?wait=60", fetch); got.Object("answer").String("content") != "the page" {
		t.Errorf("got %s", got)
	}
}
