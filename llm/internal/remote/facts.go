package remote

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ohfw/ohfw/llm"
)

// retirementNotice is how long before its retirement a model is warned of.
const retirementNotice = 30 * 24 * time.Hour

// Facts implements the method that [llm.FactsOf] looks for.
func (m *Model) Facts() llm.Facts {
	facts := llm.Facts{Window: m.Known.MaxInput, Unpriced: !m.priced(), Warnings: slices.Clone(m.warnings)}
	if m.Known.RetiredBy(time.Now().Add(retirementNotice)) {
		facts.Warnings = append(facts.Warnings, m.retirement())
	}
	return facts
}

func (m *Model) retirement() string {
	verb := "will be retired"
	if m.Known.RetiredBy(time.Now()) {
		verb = "was retired"
	}
	remedy := "choose another from 'ohfw models'"
	if m.Known.Successor != "" {
		remedy = "its successor is " + m.Known.Successor
	}
	return fmt.Sprintf("the model %s %s on %s; %s", m.Known.Name, verb, m.Known.Retires, remedy)
}

// fitSettings removes the settings that the model is known to refuse, and warns of each.
func (m *Model) fitSettings() {
	c, known := &m.Config, &m.Known
	if known.Name == "" {
		return
	}
	var dropped []string
	refuses := func(name string, set, otherReason bool) bool {
		refused := set && (otherReason || !slices.Contains(known.Parameters, name))
		if refused {
			dropped = append(dropped, name)
		}
		return refused
	}
	if refuses("reasoning_effort", c.ReasoningEffort != "", slices.Contains(known.RefusedEfforts, c.ReasoningEffort)) {
		dropped[0] += fmt.Sprintf(" = %q", c.ReasoningEffort)
		c.ReasoningEffort = ""
	}
	reasons := c.ReasoningEffort != "none" && (c.ReasoningEffort != "" || known.DefaultEffort != "none")
	fixed := known.SamplesOnlyWithoutReasoning && reasons
	if refuses("temperature", c.Temperature != nil, fixed) {
		c.Temperature = nil
	}
	if refuses("top_p", c.TopP != nil, fixed) {
		c.TopP = nil
	}
	if refuses("top_k", c.TopK != nil, false) {
		c.TopK = nil
	}
	if refuses("seed", c.Seed != nil, false) {
		c.Seed = nil
	}
	if dropped != nil {
		m.warnings = append(m.warnings, fmt.Sprintf("%s does not take %s; ohfw leaves that out, so remove it from [llm]", known.Name, strings.Join(dropped, ", ")))
	}
	if known.MaxOutput > 0 {
		c.MaxOutputTokens = min(c.MaxOutputTokens, known.MaxOutput)
	}
	c.DisableVision = c.DisableVision || known.NoImages
}
