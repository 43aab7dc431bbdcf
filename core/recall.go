package core

// KindInvokeSkill is the action with which a model reads a skill.
const KindInvokeSkill = "invoke_skill"

// The types of recall.
const (
	RecallWorkspace = "workspace_context" // for a session's first message
	RecallKnowledge = "knowledge"         // for each later one
)

// RecallArgs are the arguments of recall.
type RecallArgs struct {
	Type    string `json:"recall_type"`
	Query   string `json:"query,omitempty"` // the user's message
	Thought string `json:"thought,omitempty"`
}

// RecallExtras are the extras of a recall observation. Its content is the same
// facts as finished text for a prompt, and is empty if nothing applies.
type RecallExtras struct {
	Type             string `json:"recall_type"`
	RepoName         string `json:"repo_name,omitempty"`
	RepoDirectory    string `json:"repo_directory,omitempty"`
	RepoBranch       string `json:"repo_branch,omitempty"`
	RepoInstructions string `json:"repo_instructions,omitempty"`
	Date             string `json:"date,omitempty"`
	WorkingDir       string `json:"working_dir,omitempty"`
	// Secrets maps the name of each secret that commands get to a description.
	Secrets   map[string]string `json:"custom_secrets_descriptions,omitempty"`
	Knowledge []Knowledge       `json:"microagent_knowledge,omitempty"`
}

// Knowledge is a skill that a word in the user's message called up.
type Knowledge struct {
	Name    string `json:"name"`
	Trigger string `json:"trigger"`
	Content string `json:"content"`
}

// SkillArgs are the arguments of invoke_skill.
type SkillArgs struct {
	Name   string `json:"name,omitempty" jsonschema:"the skill to read"`
	File   string `json:"file,omitempty" jsonschema:"one of the skill's other files, to read instead of its instructions"`
	Offset int    `json:"offset,omitempty" jsonschema:"where to go on in a long text, as the last answer gave it"`
	Search string `json:"search,omitempty" jsonschema:"instead of a name: list the skills whose name or description has all of these words"`
}
