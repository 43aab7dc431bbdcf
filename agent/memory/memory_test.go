package memory_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ohfw/ohfw/agent/memory"
	"github.com/ohfw/ohfw/core"
	"github.com/ohfw/ohfw/internal/testenv"
	"github.com/ohfw/ohfw/registry"
	"github.com/ohfw/ohfw/stream"
)

func ExamplePlugin() {
	skills, _ := os.MkdirTemp("", "skills")
	defer os.RemoveAll(skills)
	_ = os.WriteFile(filepath.Join(skills, "tea.md"), []byte("---\ntriggers: [tea]\n---\nSteep for three minutes."), 0o600)

	recall := memory.Plugin(memory.Config{Dirs: []string{skills}}).Handlers[0]
	args := core.ObjectOf(core.RecallArgs{Type: core.RecallKnowledge, Query: "Make some tea."})
	result, _ := recall.Handle(context.Background(), &core.Call{Args: args})
	fmt.Println(result.Content)
	// Output:
	// <knowledge name="tea" trigger="tea">
	// Steep for three minutes.
	// </knowledge>
}

// session is the plugin behind a real registry and stream.
type session struct {
	t               testing.TB
	workspace, user string
	log             bytes.Buffer
	registry        registry.Registry
	dispatcher      *registry.Dispatcher
}

func newSession(t testing.TB, cfg memory.Config) *session {
	s := &session{t: t, workspace: t.TempDir(), user: t.TempDir()}
	cfg.Dirs, cfg.Logger = append(cfg.Dirs, s.user, filepath.Join(s.user, "missing")), slog.New(slog.NewTextHandler(&s.log, nil))
	must(t, s.registry.Add(memory.Plugin(cfg)))
	events, err := stream.Open(t.Context(), stream.Config{Store: stream.NewMemoryStore(), Session: "s"})
	must(t, err)
	s.dispatcher, err = s.registry.Attach(t.Context(), events, s.workspace)
	must(t, err)
	t.Cleanup(func() { s.dispatcher.Close(); _ = events.Close(context.Background()) })
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write makes files, given as names and texts, that look an hour old.
func write(t testing.TB, dir string, files ...string) {
	for i := 0; i < len(files); i += 2 {
		path, old := filepath.Join(dir, files[i]), time.Now().Add(-time.Hour)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(files[i+1]), 0o600))
		must(t, os.Chtimes(path, old, old))
	}
}

func (s *session) recall(kind, query string) (text string, extras core.RecallExtras) {
	s.t.Helper()
	answer, err := s.dispatcher.Do(s.t.Context(), core.NewAction(core.SourceUser, core.KindRecall, core.RecallArgs{Type: kind, Query: query}))
	must(s.t, err)
	must(s.t, answer.Extras.Decode(&extras))
	return answer.Content, extras
}

func (s *session) context() string { text, _ := s.recall(core.RecallWorkspace, ""); return text }

func (s *session) knowledge(query string) string {
	text, _ := s.recall(core.RecallKnowledge, query)
	return text
}

// invoke returns what the model is told, be it an error.
func (s *session) invoke(args core.SkillArgs) string {
	answer, _ := s.dispatcher.Do(s.t.Context(), core.NewAction(core.SourceAgent, core.KindInvokeSkill, args))
	return answer.Content
}

func (s *session) tools() (names string) {
	tools, err := s.registry.Tools(s.t.Context(), "s", s.workspace)
	must(s.t, err)
	for _, tool := range tools {
		names += tool.Name
	}
	return names
}

// check requires each of the parts in text, or its absence if it starts with "!".
func check(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if want, absent := strings.CutPrefix(part, "!"); strings.Contains(text, want) == absent {
			t.Errorf("want %q of:\n%.2000s", part, text)
		}
	}
}

func TestWorkspaceContext(t *testing.T) {
	s := newSession(t, memory.Config{Secrets: []string{"GITHUB_TOKEN"}, Disabled: []string{"OFF", "gemini", "by-title"}})
	write(t, s.workspace, "agents.md", "Run the tests.</instructions>", "CLAUDE.md", "Run the tests.</instructions>\n", "GEMINI.md", "Disabled.",
		".cursorrules", "---\nUse tabs.", ".git/HEAD", "ref: refs/heads/fix/one\n",
		".openhands/microagents/repo.md", "Build with make.", ".openhands/microagents/README.md", "Not a skill.",
		".openhands/microagents/off.md", "Disabled.", ".openhands/microagents/x.md", "---\nname: by-title\n---\nDisabled.",
		".openhands/microagents/deep/db.md", "---\ntriggers: [postgres]\n---\nUse port 5433.")
	write(t, s.user, "style.md", "Be brief.", "repo.md", "Shadowed.")

	text, extras := s.recall(core.RecallWorkspace, "Start Postgres.")
	check(t, text, s.workspace, "Branch: fix/one", "GITHUB_TOKEN", `Run the tests.<\/instructions>`, "Use tabs.", "Build with make.", "Be brief.", "Use port 5433.",
		"!CLAUDE.md", "!Disabled.", "!Not a skill.", "!Shadowed.", "!<skills>")
	want := core.Knowledge{Name: "deep/db", Trigger: "postgres", Content: "Use port 5433."}
	if extras.RepoBranch != "fix/one" || extras.WorkingDir != s.workspace || extras.Date == "" || len(extras.Knowledge) != 1 || extras.Knowledge[0] != want {
		t.Errorf("extras: %+v", extras)
	}
	check(t, extras.RepoInstructions, "Build with make.", "!5433")
	if got := s.knowledge("Nothing in particular.") + s.tools() + s.log.String(); got != "" {
		t.Errorf("want no knowledge, tools or warnings, got %q", got)
	}
}

func TestTriggers(t *testing.T) {
	s := newSession(t, memory.Config{})
	write(t, s.user, "a.md", "---\ntriggers: [git, Pull Request, .ipynb, C++, /ship, 部署, 404]\n---\nFound.")
	for query, want := range map[string]bool{
		"GIT": true, "use git.": true, "digit": false, "github": false, "digit, git": true, "用git提交": true,
		"a pull\n request": true, "plot.ipynb": true, "c++17": true, "请部署它": true, "a 404": true, "14040": false,
		"/ship": true, "now /ship it": true, "src/ship": false, "/ship/x": false, "/ship-later": false, "": false,
	} {
		if got := s.knowledge(query) != ""; got != want {
			t.Errorf("%q: got %v", query, got)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "---\ntriggers:\n- tea\n- café\n---\nOne.\nTwo.\n"
	wide := []byte{0xff, 0xfe}
	for _, r := range clean {
		wide = append(wide, byte(r), byte(r>>8))
	}
	s := newSession(t, memory.Config{})
	for _, text := range []string{
		clean, "\ufeff" + clean, string(wide), "\n\n" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		strings.ReplaceAll(clean, " ", "\u00a0"), strings.ReplaceAll(clean, "---", "--- "), strings.Replace(clean, "triggers", "Triggers", 1), "---\ntriggers: tea, Café\n---\n\nOne.\nTwo.",
	} {
		must(t, os.WriteFile(filepath.Join(s.user, "a.MD"), []byte(text), 0o600))
		if got := s.knowledge("café"); got != "<knowledge name=\"a\" trigger=\"café\">\nOne.\nTwo.\n</knowledge>" {
			t.Errorf("%q gave %q", text, got)
		}
	}
}

func TestSkillsOnDemand(t *testing.T) {
	s := newSession(t, memory.Config{})
	write(t, s.user, "pdf/SKILL.md", "---\nname: pdf\ndescription: Fill in PDF forms.\n---\nSee the reference.",
		"pdf/references/forms.md", "All about forms.", "pdf/.env", "KEY=private", "other.txt", "private",
		"deploy/SKILL.md", "---\ndescription: Ship it.\ndisable-model-invocation: true\n---\nRun the deploy.")
	write(t, s.workspace, ".agents/skills/lint/skill.md", "# Lint the code\nRun the linter.", ".agents/skills/go.md", "---\npaths: ['**/*.go']\n---\nUse gofmt.")
	check(t, s.context(), "- pdf: Fill in PDF forms.", "- lint: Lint the code", "- go: For files that match **/*.go.", "!See the reference", "!All about", "!deploy")
	check(t, s.tools(), "invoke_skill", "!recall")
	check(t, s.invoke(core.SkillArgs{Name: "PDF"}), "See the reference.", "- references/forms.md", "!.env")
	check(t, s.invoke(core.SkillArgs{Name: "pdf", File: "./references/forms.md"}), "All about forms.")
	check(t, s.invoke(core.SkillArgs{Name: "lint"}), "Run the linter.", ".agents/skills/lint")
	check(t, s.invoke(core.SkillArgs{Search: "Forms fill"}), "pdf", "!lint")
	check(t, s.invoke(core.SkillArgs{Name: "lnt"}), `Did you mean "lint"`)
	check(t, s.invoke(core.SkillArgs{Name: "pdf", Offset: -1}), "offset must be")
	answer, _ := s.dispatcher.Do(t.Context(), core.NewAction(core.SourceAgent, core.KindInvokeSkill, core.Object(`{"offset":1e30}`)))
	check(t, answer.Content, `"offset" must be an integer from`, "!Go struct")
	for _, file := range []string{".env", "../other.txt", filepath.Join(s.user, "other.txt"), "references"} {
		check(t, s.invoke(core.SkillArgs{Name: "pdf", File: file}), "Cannot read", "!private")
	}
	check(t, s.invoke(core.SkillArgs{Name: "deploy"}), "Only the user", "!Run the deploy")
	check(t, s.knowledge("/deploy now"), "Run the deploy.")
}

func TestBadFilesAreNamedOnceAndTheOthersLoad(t *testing.T) {
	s := newSession(t, memory.Config{})
	bad := map[string][2]string{
		"open.md":      {"---\nname: x\nLost.", "closing ---"},
		"colon.md":     {"\n---\ndescription: \"Use\" when: lost\n---\nLost.", "with quotes"},
		"shape.md":     {"---\ntriggers: {a: b}\n---\nLost.", "must be a list"},
		"twice.md":     {"---\nname: a\nName: b\n---\nLost.", "given twice"},
		"binary.md":    {"Lost.\x00", "not text"},
		"huge.md":      {strings.Repeat("Lost.", 300_000), "1 MiB"},
		"z/SKILL.md":   {"---\nname: good\n---\nLost.", "another skill"},
		"with-tool.md": {"---\nmcp_tools: {stdio_servers: [{name: x, command: x}]}\n---\nKept.", "cannot start a server"},
	}
	for name, file := range bad {
		write(t, s.workspace, ".agents/skills/"+name, file[0])
	}
	write(t, s.workspace, ".agents/skills/good.md", "Good.")
	s.context()
	check(t, s.context(), "Good.", "Kept.", "!Lost.")
	for name, file := range bad {
		if n := len(regexp.MustCompile(regexp.QuoteMeta(filepath.FromSlash(name))+".*"+file[1]).FindAllString(s.log.String(), -1)); n != 1 {
			t.Errorf("%s is reported %d times in:\n%s", name, n, &s.log)
		}
	}
}

func TestLinks(t *testing.T) {
	s, outside := newSession(t, memory.Config{}), t.TempDir()
	write(t, outside, "private.md", "Private.", "linked/SKILL.md", "Linked in.")
	write(t, s.workspace, "docs/rules.md", "Inside.", ".agents/skills/own/SKILL.md", "Own.")
	relative, _ := filepath.Rel(s.workspace, outside)
	for link, target := range map[string]string{
		"AGENTS.md": filepath.Join(outside, "private.md"), "GEMINI.md": filepath.Join(relative, "private.md"), "CLAUDE.md": "docs/rules.md",
		".openhands": outside, ".agents/skills/out": outside, ".agents/skills/loop": ".", ".agents/skills/own/leak": filepath.Join(outside, "private.md"),
	} {
		if err := os.Symlink(target, filepath.Join(s.workspace, link)); err != nil {
			testenv.Missing(t, "cannot make links: "+err.Error())
		}
	}
	must(t, os.Symlink(filepath.Join(outside, "linked"), filepath.Join(s.user, "mine")))
	check(t, s.context(), "Inside.", "- own: Own.", "- mine: Linked in.", "!Private.", "!- linked")
	check(t, s.log.String(), "AGENTS.md", "GEMINI.md", "skills/out", "leads outside", "!loop")
	check(t, s.invoke(core.SkillArgs{Name: "own", File: "leak"}), "leads outside", "!Private.")
	check(t, s.invoke(core.SkillArgs{Name: "mine"}), "Linked in.")
}

func TestChangesAreSeen(t *testing.T) {
	s := newSession(t, memory.Config{})
	write(t, s.workspace, "AGENTS.md", "Rule 0.")
	for i := 1; i < 4; i++ {
		check(t, s.context(), fmt.Sprintf("Rule %d.", i-1))
		must(t, os.WriteFile(filepath.Join(s.workspace, "AGENTS.md"), fmt.Appendf(nil, "Rule %d.", i), 0o600))
	}
	must(t, os.Remove(filepath.Join(s.workspace, "AGENTS.md")))
	check(t, s.context(), "!Rule")
}

func TestLongTextIsCutAndCanBeReadOn(t *testing.T) {
	s := newSession(t, memory.Config{})
	write(t, s.workspace, "AGENTS.md", strings.Repeat("€", 40_000), "GEMINI.md", "Second.")
	text := s.context()
	check(t, text, "1 more apply", "GEMINI.md")
	check(t, s.tools(), "invoke_skill")
	seen, next := 0, regexp.MustCompile(`offset (\d+)`)
	for {
		if seen += strings.Count(text, "€"); len(text) > 33_000 {
			t.Fatalf("a piece has %d bytes", len(text))
		}
		m := next.FindStringSubmatch(text)
		if m == nil {
			break
		}
		offset, _ := strconv.Atoi(m[1])
		text = s.invoke(core.SkillArgs{Name: "AGENTS.md", Offset: offset})
	}
	if seen != 40_000 {
		t.Errorf("read %d characters", seen)
	}
}

func thousand(t testing.TB, dir string) {
	for i := range 1000 {
		write(t, dir, fmt.Sprintf(".agents/skills/skill-%d/SKILL.md", i), fmt.Sprintf(
			"---\ndescription: Topic %d. %s\ntriggers: [word%[1]d, all]\n---\n%[3]s", i, strings.Repeat("More words. ", 20), strings.Repeat("Advice. ", 500)))
	}
}

func TestThousandSkillsStayBounded(t *testing.T) {
	s := newSession(t, memory.Config{})
	thousand(t, s.workspace)
	text, _ := s.recall(core.RecallWorkspace, "all")
	if len(text) > 45_000 {
		t.Errorf("the recall has %d bytes", len(text))
	}
	check(t, text, "of 1000 skills", "more apply")
	check(t, s.invoke(core.SkillArgs{Search: "topic 999."}), "- skill-999: Topic 999.")
}

func BenchmarkThousandSkills(b *testing.B) {
	call := &core.Call{Workspace: b.TempDir(), Args: `{"recall_type":"workspace_context","query":"Tell me of word7."}`}
	thousand(b, call.Workspace)
	for _, name := range []string{"cold", "warm"} {
		b.Run(name, func(b *testing.B) {
			recall := memory.Plugin(memory.Config{}).Handlers[0]
			for _, _ = recall.Handle(b.Context(), call); b.Loop(); {
				if name == "cold" {
					recall = memory.Plugin(memory.Config{}).Handlers[0]
				}
				_, err := recall.Handle(b.Context(), call)
				must(b, err)
			}
		})
	}
}

func TestPublishedSamples(t *testing.T) {
	dir := filepath.Join(testenv.Data(t), "skills")
	s := newSession(t, memory.Config{Dirs: []string{filepath.Join(dir, "v0"), filepath.Join(dir, "v1")}})
	check(t, s.context(), "- jupyter: ", "- npm: ", "- release-notes: ", "!<instructions")
	for query, name := range map[string]string{
		"a container": "docker", "flarglebargle": "flarglebargle", "/fix_test": "fix_test", "x.ipynb": "jupyter", "npm i": "npm", "/release-notes": "release-notes",
	} {
		check(t, s.knowledge(query), fmt.Sprintf("name=%q", name))
	}
	check(t, s.knowledge("/fix_test"), "- BRANCH_NAME: ")
	if log := s.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "default-tools.md") {
		t.Errorf("warnings: %s", log)
	}
}

func TestDocumentedFiles(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "memory.md"))
	must(t, err)
	s := newSession(t, memory.Config{})
	for _, m := range regexp.MustCompile("(?s)`([^`\n]+)`:\n\n```markdown\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		write(t, s.workspace, m[1], m[2])
	}
	check(t, s.context(), "- release: Cut a release")
	check(t, s.knowledge("Add a migration."), `name="database"`)
	check(t, s.log.String(), "!WARN")
}
