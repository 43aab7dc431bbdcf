// Package catalogue says what is known of hosted models: their limits, prices,
// protocol, parameters and retirement.
//
// Its data comes from LiteLLM's table of models; see LICENSE in this folder.
package catalogue

//go:generate go run ./refresh

import (
	_ "embed" // the data
	"encoding/json"
	"iter"
	"slices"
	"strings"
	"time"
)

// data has a [Header] on its first line, then one [Model] on each. A look-up
// decodes only the line that it finds, so starting a program costs nothing.
//
//go:embed models.jsonl
var data string

// Header says where the data came from.
type Header struct {
	Source string `json:"source"`
	// Date is the day of the last refresh, as YYYY-MM-DD.
	Date string `json:"date"`
}

// Model is one model at one provider. Its zero value is an unknown model.
type Model struct {
	// Name is "provider/NAME". It must be the first field, which is how lines are found.
	Name     string `json:"model"`
	Protocol string `json:"protocol"`

	// MaxInput and MaxOutput are in tokens. Zero means unknown.
	MaxInput  int64 `json:"max_input_tokens,omitempty"`
	MaxOutput int64 `json:"max_output_tokens,omitempty"`
	NoImages  bool  `json:"no_images,omitempty"`

	// Parameters are the settings that it accepts, among temperature, top_p, top_k,
	// seed and reasoning_effort.
	Parameters     []string `json:"parameters"`
	RefusedEfforts []string `json:"refused_efforts,omitempty"`
	DefaultEffort  string   `json:"default_effort,omitempty"`
	// SamplesOnlyWithoutReasoning says that temperature and top_p need the effort "none".
	SamplesOnlyWithoutReasoning bool `json:"samples_only_without_reasoning,omitempty"`

	// Prices are in order of From, then of Above.
	Prices []Price `json:"prices,omitempty"`
	// Regions has the factor on every price at a regional host, by the host's first label.
	Regions map[string]float64 `json:"regions,omitempty"`

	// Retires is the day on which the provider stops serving it, as YYYY-MM-DD.
	Retires   string `json:"retires,omitempty"`
	Successor string `json:"successor,omitempty"`
}

// Price is in US dollars for a million tokens.
type Price struct {
	// From is when the price takes effect, and Above the prompt size past which it applies.
	From  time.Time `json:"from,omitzero"`
	Above int64     `json:"above_tokens,omitempty"`

	Input      float64 `json:"input"`
	Output     float64 `json:"output"`
	CacheRead  float64 `json:"cache_read"`
	CacheWrite float64 `json:"cache_write"`
}

// About returns the data's header.
func About() Header {
	line, _, _ := strings.Cut(data, "\n")
	return decode[Header](line)
}

// All yields the models in order of their names.
func All() iter.Seq[Model] {
	return func(yield func(Model) bool) {
		_, models, _ := strings.Cut(data, "\n")
		for line := range strings.Lines(models) {
			if !yield(decode[Model](line)) {
				return
			}
		}
	}
}

func decode[T any](line string) (value T) {
	if err := json.Unmarshal([]byte(line), &value); err != nil {
		panic(err) // A test decodes every line.
	}
	return value
}

// Lookup returns a provider's model. A snapshot that is not listed counts as the model
// without its date.
func Lookup(provider, name string) (Model, bool) {
	for _, spelling := range []string{name, undated(name)} {
		key, _ := json.Marshal(provider + "/" + strings.ToLower(spelling))
		at := strings.Index(data, `{"model":`+string(key)+",")
		if at >= 0 {
			line, _, _ := strings.Cut(data[at:], "\n")
			return decode[Model](line), true
		}
	}
	return Model{}, false
}

// Original returns the maker's entry for a model that a gateway serves under a name
// such as "anthropic/claude-sonnet-5.5". It knows only closed models, since an open
// model's limits depend on who runs it.
func Original(name string) (Model, bool) {
	name = strings.ToLower(name[strings.LastIndexByte(name, '/')+1:])
	name, _, _ = strings.Cut(name, ":") // a variant, such as ":nitro"
	name, _, _ = strings.Cut(name, "@") // Vertex AI's snapshot
	if at := strings.Index(name, "claude-"); at >= 0 {
		name = strings.TrimSuffix(name[at:], "-v1") // Bedrock adds a prefix and a suffix.
		return Lookup("anthropic", strings.ReplaceAll(name, ".", "-"))
	}
	switch {
	case strings.HasPrefix(name, "gemini-"):
		return Lookup("gemini", name)
	case strings.HasPrefix(name, "grok-"):
		return Lookup("xai", name)
	}
	return Lookup("openai", name)
}

// undated cuts a snapshot's date from a model name.
func undated(name string) string {
	for _, layout := range []string{"-20060102", "-2006-01-02"} {
		at := len(name) - len(layout)
		if at <= 0 {
			continue
		}
		if _, err := time.Parse(layout, name[at:]); err == nil {
			return name[:at]
		}
	}
	return name
}

// RetiredBy reports whether the model's last day has come at that time.
func (m Model) RetiredBy(at time.Time) bool {
	return m.Retires != "" && m.Retires <= at.UTC().Format(time.DateOnly)
}

// PriceAt returns the price of a request with that many prompt tokens, if it is known.
func (m Model) PriceAt(at time.Time, prompt int64) (Price, bool) {
	for _, p := range slices.Backward(m.Prices) {
		if !at.Before(p.From) && (p.Above == 0 || prompt > p.Above) {
			return p, true
		}
	}
	return Price{}, false
}
