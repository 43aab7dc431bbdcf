//go:build linux

package main

import (
	"bytes"
	varint "encoding/binary"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ohfw/ohfw/internal/testenv"
)

const (
	mib       = 1 << 20
	memoryCap = 1024 * mib
)

// trial is one run of a script in a folder with some files.
type trial struct {
	script string
	files  map[string]string
	flags  []string
}

func act(kind, args string) string { return fmt.Sprintf(`{"action":%q,"args":%s}`, kind, args) }

func filler(size int) string { return strings.Repeat("some words ", size/11+1)[:size] }

// BenchmarkLimits runs ohfw just under and then over each limit, with its memory
// capped. It fails on a wrong outcome, and reports the peak of resident memory.
func BenchmarkLimits(b *testing.B) {
	home := newHome(b)
	wasm, process := filepath.Join(testenv.Root(), "examples", "wasm-think"), filepath.Join(testenv.Root(), "examples", "process-wordcount")
	if out, err := command(b, home, b.TempDir(), "actions", "--build", "--plugin", wasm, "--plugin", process).CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	module, _ := os.ReadFile(filepath.Join(wasm, "plugin.wasm"))
	manifest, _ := os.ReadFile(filepath.Join(wasm, "plugin.toml"))
	think := act("think", `{"thought":"hm"}`)
	const logged = `has been logged`

	for _, c := range []struct {
		name               string
		under, over        int
		accepted, refusing string
		make               func(n int) trial
	}{
		{"event", 16*mib - 4096, 256 * mib, logged, `limit of 16 MiB`, func(n int) trial {
			return trial{script: act("think", `{"thought":"`+filler(n)+`"}`)}
		}},
		{"event-wasm", 16*mib - 4096, 16 * mib, logged, `limit of 16 MiB`, func(n int) trial {
			return trial{script: act("think", `{"thought":"`+filler(n)+`"}`), flags: []string{"--plugin", wasm}}
		}},
		{"event-process", 16*mib - 4096, 16 * mib, `\d words`, `limit of 16 MiB`, func(n int) trial {
			return trial{script: act("wordcount", `{"text":"`+filler(n)+`"}`), flags: []string{"--plugin", process}}
		}},
		{"nesting", 256, 5_000_000, `finish`, `limit of 256 levels`, func(n int) trial {
			return trial{script: act("finish", `{"x":`+strings.Repeat("[", n-1)+strings.Repeat("]", n-1)+`}`)}
		}},
		{"values", mib - 10, 7 * mib, `invalid_arguments.*view_range`, `1048576 names and values`, func(n int) trial {
			return trial{script: act("read", `{"path":"f","view_range":[`+strings.Repeat("1,", n)+`1]}`), files: map[string]string{"f": "text\n"}}
		}},
		{"session-id", 128, 129, logged, `up to 128 letters`, func(n int) trial {
			return trial{script: think, flags: []string{"--session", strings.Repeat("s", n)}}
		}},
		{"image", 8000, 20_000, `"content":.*image|read`, `8,?000`, func(n int) trial {
			var file bytes.Buffer
			_ = png.Encode(&file, image.NewGray(image.Rect(0, 0, n, n)))
			return trial{script: act("read", `{"path":"f.png"}`), files: map[string]string{"f.png": file.String()}}
		}},
		{"wasm-module", 128*mib - 4096, 128*mib + 1, logged, `limit of 128 ?MiB`, func(n int) trial {
			padding := n - len(module)
			section := append(varint.AppendUvarint([]byte{0}, uint64(padding)), make([]byte, padding)...)
			files := map[string]string{"p/plugin.wasm": string(module) + string(section), "p/plugin.toml": string(manifest)}
			return trial{script: think, files: files, flags: []string{"--plugin", "p"}}
		}},
		{"output", 20_000, 1024 * mib, `a line`, `4\d\d\d more lines`, func(n int) trial {
			return trial{script: act("run", fmt.Sprintf(`{"command":"yes a line | head -c %d"}`, n))}
		}},
		{"read", 64 * mib, 64*mib + 1, `some words`, `too_large.*64 MiB`, func(n int) trial {
			return trial{script: act("read", `{"path":"f"}`), files: map[string]string{"f": filler(n)}}
		}},
		{"edit", 16*mib - 4096, 16*mib + 1, `(?i)edited`, `too_large.*16 MiB`, func(n int) trial {
			text := strings.Repeat("a line of text.\n", n/16) + "old"
			return trial{script: act("edit", `{"command":"str_replace","path":"f","old_str":"old","new_str":"new"}`), files: map[string]string{"f": text}}
		}},
		{"settings", 4*mib - 16, 64 * mib, logged, `4 MiB`, func(n int) trial {
			return trial{script: think, files: map[string]string{"../c.toml": "#" + filler(n)}, flags: []string{"--config", "../c.toml"}}
		}},
		{"skills", 60, 300, `Skill 9`, `64 MiB`, func(n int) trial {
			files, body := map[string]string{}, filler(mib-1024)
			for i := range n {
				files[fmt.Sprintf(".agents/skills/s%d/SKILL.md", i)] = fmt.Sprintf("---\nname: s%d\ndescription: Skill %[1]d.\n---\n%s", i, body)
			}
			return trial{script: act("recall", `{"recall_type":"workspace_context"}`), files: files}
		}},
		{"mcp-tools", 2000, 2001, `done`, `2,?000`, func(n int) trial {
			files := map[string]string{"many.py": manyTools(n), "../mcp.toml": manyToolsSettings}
			return trial{script: act("call_tool_mcp", `{"name":"t7"}`), files: files, flags: []string{"--config", "../mcp.toml"}}
		}},
	} {
		for _, side := range []struct {
			name, want string
			n          int
		}{{"under", c.accepted, c.under}, {"over", c.refusing, c.over}} {
			b.Run(c.name+"/"+side.name, func(b *testing.B) {
				t, dir := c.make(side.n), filepath.Join(b.TempDir(), "work")
				var report func()
				for b.Loop() {
					b.StopTimer()
					writeFiles(b, dir, t.files)
					cmd := command(b, home, dir, append([]string{"run", "--script", "-"}, t.flags...)...)
					cmd.Args = append([]string{"prlimit", fmt.Sprint("--data=", memoryCap)}, cmd.Args...)
					cmd.Stdin, report = strings.NewReader(t.script), measurePeak(b, cmd)
					b.StartTimer()
					out, _ := cmd.CombinedOutput()
					if !regexp.MustCompile(side.want).Match(out) || side.name == "under" && regexp.MustCompile(c.refusing).Match(out) {
						b.Fatalf("want %s in:\n%.1500s", side.want, out)
					}
				}
				report()
			})
		}
	}
}
