//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/stream"
)

const manyToolsSettings = "[mcp]\nstdio_servers = [{name = \"many\", command = \"python3\", args = [\"./many.py\"]}]\n"

// manyTools returns the source of an MCP server with n tools.
func manyTools(n int) string {
	return `
import json, sys
tools = [{"name": f"t{i}", "description": "A tool. " * 20, "inputSchema": {"type": "object"}} for i in range(` + strconv.Itoa(n) + `)]
for line in sys.stdin:
    m = json.loads(line)
    results = {"initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "many", "version": "1"}},
               "tools/list": {"tools": tools}, "tools/call": {"content": [{"type": "text", "text": "done"}]}}
    reply = {"result": results[m["method"]]} if m["method"] in results else {"error": {"code": -32601, "message": "no such method"}}
    if "id" in m:
        print(json.dumps({"jsonrpc": "2.0", "id": m["id"], **reply}), flush=True)
`
}

func writeFiles(b *testing.B, dir string, files map[string]string) {
	b.Helper()
	err := os.MkdirAll(dir, 0o700)
	for name, text := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
	}
	if err != nil {
		b.Fatal(err)
	}
}

// measurePeak puts cmd under GNU time, as a direct child's peak would include this
// process's memory. Call report once cmd has ended.
func measurePeak(b *testing.B, cmd *exec.Cmd) (report func()) {
	file := filepath.Join(b.TempDir(), "peak")
	cmd.Path, cmd.Args = testenv.Need(b, "time"), append([]string{"time", "-q", "-f", "%M", "-o", file}, cmd.Args...)
	return func() {
		text, _ := os.ReadFile(file)
		kib, _ := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
		b.ReportMetric(kib/1024, "peak-MiB")
	}
}

// BenchmarkActions plays each action four times in one run. From the log, it
// reports how long the first took, and the median of the others.
func BenchmarkActions(b *testing.B) {
	home, dir := newHome(b), filepath.Join(b.TempDir(), "work")
	files := map[string]string{
		"small.html":  "<p>hello <a href=#>link</a>",
		"large.html":  strings.Repeat("<p>"+strings.Repeat("Some words of a long page. ", 8)+"<a href=#>link</a></p>\n", 20_000),
		"large.txt":   strings.Repeat("a line of some forty characters or so..\n", 25_000),
		"many.py":     manyTools(500),
		"../mcp.toml": manyToolsSettings,
	}
	for i := range 1000 {
		files[fmt.Sprintf(".agents/skills/s%d/SKILL.md", i)] = fmt.Sprintf("---\nname: s%d\ndescription: Skill %d.\ntriggers: [word%d]\n---\n%s", i, i, i, strings.Repeat("Advice. ", 200))
	}
	writeFiles(b, dir, files)
	large := strings.Repeat("some words ", 100_000)
	wasm, process := "--plugin="+filepath.Join(testenv.Root(), "examples", "wasm-think"), "--plugin="+filepath.Join(testenv.Root(), "examples", "process-wordcount")
	if out, err := command(b, home, dir, "actions", "--build", wasm, process).CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	for _, c := range [][]string{
		{"native", "think", "thought", "hm"}, {"native-1MB", "think", "thought", large},
		{"wasm", "think", "thought", "hm", wasm}, {"wasm-1MB", "think", "thought", large, wasm},
		{"process", "wordcount", "text", "hm", process}, {"process-1MB", "wordcount", "text", large, process},
		{"shell", "run", "command", "true"}, {"shell-10MB", "run", "command", "yes 'a line of output' | head -c 10000000"},
		{"read-1MB", "read", "path", "large.txt"},
		{"python", "run_ipython", "code", "1+1"}, {"python-10MB", "run_ipython", "code", "print('a line of output\\n' * 600000)"},
		{"page", "browse", "url", "small.html"}, {"page-5MB", "browse", "url", "large.html"},
		{"mcp-500-tools", "call_tool_mcp", "name", "t7", "--config=../mcp.toml"},
		{"recall-1000-skills", "recall", "recall_type", "workspace_context"},
	} {
		b.Run(c[0], func(b *testing.B) {
			line, _ := core.NewAction(core.SourceAgent, c[1], core.Object("").With(c[2], c[3])).MarshalJSON()
			var cold, warm []float64
			for b.Loop() {
				cmd := command(b, home, dir, append([]string{"run", "--json", "--script", "-"}, c[4:]...)...)
				cmd.Stdin = bytes.NewReader(bytes.Repeat(append(line, '\n'), 4))
				out, err := cmd.Output()
				lines := strings.Split(strings.TrimSpace(string(out)), "\n")
				for i := 0; i+1 < len(lines); i += 2 {
					action, _ := core.ParseEvent(lines[i])
					answer, _ := core.ParseEvent(lines[i+1])
					if err != nil || answer.Err() != nil || answer.Extras.Get("error") == "true" {
						b.Fatal(err, answer.Content)
					}
					if took := answer.Time.Sub(action.Time).Seconds() * 1e3; i == 0 {
						cold = append(cold, took)
					} else {
						warm = append(warm, took)
					}
				}
			}
			b.ReportMetric(slices.Sorted(slices.Values(cold))[len(cold)/2], "cold-ms")
			b.ReportMetric(slices.Sorted(slices.Values(warm))[len(warm)/2], "warm-ms")
		})
	}
}

// BenchmarkGrowth runs the commands that read a log, on logs of three sizes.
func BenchmarkGrowth(b *testing.B) {
	binary(b)
	home := newHome(b)
	for _, size := range []int64{1000, 100_000, 1_000_000} {
		id := fmt.Sprint(size)
		log, err := stream.Open(b.Context(), stream.Config{Store: stream.NewFileStore(filepath.Join(home, "events"), nil), Session: id})
		for err == nil && log.Len() < size {
			command := fmt.Sprint("make step-", log.Len())
			action, _ := log.Append(core.NewAction(core.SourceAgent, core.KindRun, core.RunArgs{Command: command}))
			answer := core.NewObservation(core.KindRun, "It was built.\n", core.RunExtras{Command: command})
			answer.Cause = core.RefTo(action.ID)
			_, err = log.Append(answer)
		}
		if err != nil || log.Close(b.Context()) != nil {
			b.Fatal(err)
		}
		for _, args := range []string{"events --tail=50", "events --json", "events", "check", "run --script=/dev/null --session"} {
			b.Run(id+"/"+args, func(b *testing.B) {
				var report func()
				for b.Loop() {
					cmd := command(b, home, b.TempDir(), append(strings.Fields(args), id)...)
					if cmd.Stdout, report = io.Discard, measurePeak(b, cmd); cmd.Run() != nil {
						b.Fatal("it failed")
					}
				}
				report()
			})
		}
	}
}
