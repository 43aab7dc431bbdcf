package browser_test

import (
	"bytes"
	"fmt"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/output"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/plugins/builtin/browser"
	"github.com/ohfw/ohfw/plugins/sandbox"
)

// logger lets a page say what has happened to it.
const logger = `<p id=out style="height:1.2em"></p><script>function log(...words) { out.append(words.join(" ") + "; ") }</script>`

func TestPages(t *testing.T) {
	t.Parallel()
	v := newVisitor(t, sandbox.Config{}, browser.Config{})

	v.step(t, "reading", func() {
		url := v.page("/read", `<title>Café</title><h1>Menu</h1><p>Tea is <b>hot</b>. <a href=/more>More</a></p><p hidden>unseen</p>
			<details><summary>Notes</summary>folded</details><table><tr><th>Item<td>Scone</table><button aria-label=Close>x</button>
			<div id=host>slotted</div><script>host.attachShadow({mode: "open"}).innerHTML = "<button>Shadow <slot></slot></button>";
			fetch("/echo?late=1").then(r => r.text()).then(t => document.body.append(t))</script>`)
		v.browse(url).shows("Title: Café", "Tea is hot. More", "Shadow slotted", "got late=1").hides("unseen", "folded", "Accessibility", "attachShadow")
		if e := v.extras; e.URL != url || e.TriggerByAction != "browse" || e.Error || len(e.OpenPagesURLs) != 1 || len(v.last.Images) != 0 {
			v.t.Errorf("%+v", e)
		}
		v.send(core.KindBrowse, core.BrowseArgs{URL: url, ReturnAXTree: true, Screenshot: true}, 0).shows("Tea is hot. More",
			`[1] heading "Menu" level=1`, `text "Tea is hot."`, `link "More" href="/more"`, `button "Notes" collapsed`, `cell "Scone"`, `button "Close"`, `button "Shadow slotted"`)
		if size, err := png.DecodeConfig(bytes.NewReader(bytes.Join(v.last.Images, nil))); err != nil || size.Width != 1280 || size.Height != 720 {
			v.t.Errorf("screenshot: %+v, %v", size, err)
		}
		v.do("click(<<Notes>>)\nclick(<<Shadow>>)").shows("folded", `"Shadow slotted" focused`)
		v.browse(v.url + "/missing").shows("HTTP status: 404")
		v.send(core.KindBrowse, core.Object(`{"url":"about:blank","thought":"","return_axtree":false}`), 0)
		v.send(core.KindBrowseInteractive, core.Object(`{"browser_actions":"","thought":"","browsergym_send_msg_to_user":"","return_axtree":false}`), 0)
	})

	v.step(t, "form", func() {
		url := v.page("/form", `<form action=/echo><label>Name <input name=name value=old></label><input name=matches disabled hidden><input name=childNodes disabled hidden><input name=id placeholder=Gone value=x>
			<input type=password name=pass aria-label=Password><textarea name=note title=Note></textarea><input type=date name=day title=Day>
			<label for=c>Colour</label><select id=c name=colour><option value=r>Red<option value=g>Green</select>
			<select name=size multiple title=Size><option>S<option>M<option>L</select>
			<label><input type=checkbox name=ok style="opacity:0;width:0"> Agree</label><input title=Locked disabled><button>Send</button></form>
			<div contenteditable title=Editor>draft</div>`)
		v.open(url).do(`fill(<<textbox "Name">>, 'Zoë "Z"'); clear(<<Gone>>); fill(bid=<<Password>>, value="hunter2")
			fill(<<Note>>, "a\nb"); fill(<<Day>>, "2030-12-31"); fill(<<Editor>>, "final")
			select_option(<<combobox "Colour">>, "Green"); select_option(<<Size>>, ["S", "L"]); click(<<checkbox "Agree">>); focus(<<Send>>)`)
		v.shows(`value="Zoë \"Z\""`, `"Agree" checked`, `"Editor" value="final"`, "["+v.extras.FocusedElementBID+`] button "Send" focused`).hides("hunter2")
		v.fails(`fill(<<Day>>, "soon")`, "does not take").fails(`fill(<<Locked>>, "x")`, "disabled").fails(`fill(<<Send>>, "x")`, "not a text field")
		v.fails(`select_option(<<combobox>>, "Blue")`, `it has ["Red","Green"]`).fails(`click("999"); click(<<Send>>)`, "did not run: 1")
		v.do(`press(<<textbox "Name">>, "Control+a"); press(<<textbox "Name">>, "Shift+b"); press(<<textbox "Name">>, "+"); press(<<textbox "Name">>, "Enter")`)
		v.shows("got colour=g&day=2030-12-31&id=&name=B%2B&note=a%0D%0Ab&ok=on&pass=hunter2&size=S&size=L")
		v.do("go_back()").shows("/form").do("go_forward()").shows("got colour").fails("go_forward()", "no page")
		v.page("/a", `<a href=/a?again>Again</a>`)
		v.fails(fmt.Sprintf(`goto("%s/a"); click(1); click(1)`, v.url), "no element").shows("?again")
	})

	v.step(t, "mouse", func() {
		v.open(v.page("/mouse", logger+`<style>#tip{display:none} #menu:hover #tip{display:block}</style><div id=menu>Menu<div id=tip>Tip</div></div>
			<button onclick="log('click', event.shiftKey, event.isTrusted)" ondblclick="log('double')" oncontextmenu="log('right')">Target</button>
			<div draggable=true ondragstart="event.dataTransfer.setData('text', 'cargo')">Crate</div>
			<div onmousedown="held = true; event.preventDefault()">Knob</div><div onmouseup="held && log('slid')">Slot</div>
			<div style="position:relative"><button>Under</button><div style="position:absolute;inset:0">Veil</div></div>
			<div style="height:3000px"></div><div id=dock style="height:50px" ondragover="event.preventDefault()" ondrop="log('dropped', event.dataTransfer.getData('text'))"></div>`))
		v.hides("Tip").do("hover(<<Menu>>)").shows("Tip")
		v.do(`click(<<Target>>, modifiers=["Shift"]); dblclick(<<Target>>); click(<<Target>>, "right")`).shows("click true true", "double", "right")
		v.do("drag_and_drop(<<Knob>>, <<Slot>>)").shows("slid").fails("click(<<Under>>)", `<div> "Veil"`)
		v.do("drag_and_drop(<<Crate>>, <<dock>>)").shows("dropped cargo")
		v.do("scroll(0, -9999); scroll(delta_x=0, delta_y=500)").shows("Scroll: pixels 500 to 1220")
	})

	v.step(t, "dialogs", func() {
		v.open(v.page("/dialogs", logger+`<script>alert("on load")</script><button onclick="log(confirm('Sure?'), prompt('Name?', 'nobody'))">Ask</button>
			<button onclick="print(); log('printed')">Print</button><button onclick="onbeforeunload = e => e.preventDefault()">Cling</button>`)).shows(`(alert) was accepted: "on load"`)
		v.do(`dialogs(text="Ada"); click(<<Ask>>); dialogs(False); click(<<Ask>>)`).shows("true Ada; false ;", "dismissed")
		v.do("click(<<Ask>>); click(<<Print>>); click(<<Cling>>)").shows("true nobody; printed")
		v.open(v.url+"/echo").shows("beforeunload", "got")
		v.mux.HandleFunc("/login", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, "who?", http.StatusUnauthorized)
		})
		v.browse(v.url + "/login").hides("timeout")
	})

	v.step(t, "tabs", func() {
		v.page("/popup", `<script>alert("early")</script><button onclick="opener.log('from popup'); window.close()">Done</button>`)
		v.open(v.page("/tabs", logger+`<button onclick="window.open('/popup')">Pop</button><a href="/echo?blank=1" target=_blank>Blank</a>`))
		v.do("click(<<Pop>>)").comesToShow("Done").shows("Tab 1 (active)").do("click(<<Done>>)").comesToShow("from popup")
		v.do("click(<<Blank>>)").comesToShow("got blank=1").do("tab_focus(0)").shows("Tab 0 (active)", "Pop").fails("tab_focus(2)", "0 to 1")
		v.do("new_tab(); tab_close(); tab_close(); tab_close()").shows("URL: about:blank").hides("Tab 0")
	})

	v.step(t, "frames", func() {
		inner := v.page("/inner", logger+`<input title=Field><button onclick="log('inner', document.querySelector('input').value)">Inner</button>`)
		middle := v.page("/middle", `Middle<iframe src=/inner></iframe>`)
		for _, src := range []string{inner, elsewhere(inner), elsewhere(middle)} {
			url := v.page("/outer", `Before<div style="height:2000px"></div><iframe width=500 height=300 style="padding:30px" src="`+src+`"></iframe>After`)
			v.open(url).comesToShow("Inner").do(`fill(<<Field>>, "typed"); press(<<Field>>, "!"); click(<<Inner>>)`).shows("inner typed!")
			if !regexp.MustCompile(`(?s)Before.*Inner.*After`).MatchString(v.browse(url).last.Content) {
				v.t.Errorf("frame out of place:\n%s", v.last.Content)
			}
		}
		v.mux.HandleFunc("/strict", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Security-Policy", "default-src 'none'; sandbox")
			fmt.Fprint(w, "<html>No scripts")
		})
		v.browse(v.url + "/strict").shows("No scripts")
	})

	v.step(t, "long page", func() {
		const anyFont = `<style>p{margin:0;height:31px;white-space:nowrap}</style>`
		url := v.page("/long", anyFont+largePage()[:200_000]+`</a><div><div style="position:fixed;bottom:0"><button>Banner</button></div></div>`)
		v.open(url).shows("Paragraph 0 ", "more below", "Banner").hides("characters cut")
		v.do("scroll(0, 20000)").shows("more above", "Paragraph 650 ").hides("Paragraph 0 ")
		if v.browse(url).shows("Paragraph 0 ", "characters cut"); len(v.last.Content) > output.Limit {
			v.t.Errorf("%d bytes", len(v.last.Content))
		}
	})

	v.step(t, "uploads and downloads", func() {
		v.write("a.txt", "alpha")
		v.write("b.txt", "beta")
		v.mux.HandleFunc("/file", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Disposition", `attachment; filename="report.csv"`)
			fmt.Fprint(w, "a,b")
		})
		const reads = `onchange="[...files].forEach(f => f.text().then(t => log(f.name, t)))"`
		v.open(v.page("/files", logger+`<input type=file multiple title=Many `+reads+`><input type=file id=one hidden `+reads+`>
			<button onclick="one.click()">Choose</button><a href=/file>Report</a><a download="../../up.txt" href="data:,up">Climb</a>`))
		v.do(`upload_file(<<Choose>>, "b.txt")`).comesToShow("b.txt beta").do(`upload_file(<<Many>>, ["a.txt", "b.txt"])`).comesToShow("a.txt alpha")
		v.fails(`upload_file(<<Many>>, "c.txt")`, "no such file")
		v.do("click(<<Report>>)").comesToShow(".downloads/report.csv").open(v.url + "/file").comesToShow(".downloads/report-2.csv")
		v.do("click(<<Climb>>)").comesToShow(`up.txt" in the workspace`)
		saved, _ := filepath.Glob(filepath.Join(v.Workspace, ".downloads", "*"))
		if text, _ := os.ReadFile(filepath.Join(v.Workspace, ".downloads", "report-2.csv")); string(text) != "a,b" || len(saved) != 3 {
			v.t.Errorf("saved %q in %v", text, saved)
		}
	})

	v.step(t, "documented example", func() {
		doc, _ := os.ReadFile(filepath.Join(testenv.Root(), "docs", "browser.md"))
		blocks := regexp.MustCompile("(?s)```(?:html|python|text)\n(.*?)```").FindAllStringSubmatch(string(doc), 3)
		if len(blocks) != 3 {
			v.t.Fatal("the page, calls and answer are not in docs/browser.md")
		}
		v.write("order.html", blocks[0][1])
		v.do(blocks[1][1]).shows(blocks[2][1])
	})
}

func TestPagesThatNeverEnd(t *testing.T) {
	t.Parallel()
	v := newVisitor(t, sandbox.Config{}, browser.Config{})
	fine := v.page("/fine", "Fine")
	v.open(fine)
	v.step(t, "silent server", func() {
		v.try(time.Second, fmt.Sprintf(`goto("%s/never")`, v.url)).shows("timeout of 1s").open(fine).shows("Fine")
	})
	v.step(t, "endless image", func() {
		v.open(v.page("/endless", "Partial<img src=/never>")).shows("still loading", "Partial")
	})
	v.step(t, "spinning script", func() {
		v.open(v.page("/spin", `<button onclick="for (;;);">Spin</button>`))
		v.try(2*time.Second, "click(<<Spin>>)").shows("timeout of 2s").open(fine).shows("Fine")
	})
	v.step(t, "page that stops answering before it is read", func() {
		url := v.page("/late", `<script>setTimeout(() => { for (;;); }, 300)</script><img src=/never>`)
		v.send(core.KindBrowse, core.BrowseArgs{URL: url}, 3*time.Second).shows("timeout of 3s", `raise "timeout"`)
		if !v.extras.Error {
			v.t.Errorf("no error in %+v", v.extras)
		}
	})
	v.step(t, "script that spins again", func() {
		v.open(v.page("/respin", `<button onclick="setInterval(() => { for (;;); })">Spin</button>`))
		v.try(time.Second, "click(<<Spin>>); noop(5000)").shows("timeout of 1s").open(fine).shows("Fine")
	})
}
