package remote

import (
	"strings"
)

// thinkTags are the tags in which models put their reasoning when a server leaves it in the text.
var thinkTags = [][2]string{
	{"<think>", "</think>"}, {"<thinking>", "</thinking>"}, {"<thought>", "</thought>"},
	{"[THINK]", "[/THINK]"}, {"<seed:think>", "</seed:think>"}, {"◁think▷", "◁/think▷"},
}

const space = " \t\r\n"

// speech parts the text of a reply from reasoning at its start, as the text arrives.
// Tags later in the text are the model's words, and stay.
type speech struct {
	show func(text string)
	// mayOpenUnseen says that the prompt's template may have opened the tag, so that the
	// reply holds only its end. With holdBack, nothing is shown until that is known.
	mayOpenUnseen, holdBack bool

	phase   phase
	closing string          // the tag that ends the reasoning
	held    strings.Builder // what is neither text nor thought yet

	text         strings.Builder
	thought      string
	openedUnseen bool
}

type phase int

const (
	starting phase = iota // the text so far could be the start of a tag
	thinking
	speaking
	ended
)

func (m *Model) newSpeech(show func(string)) speech {
	// The servers of the models in the catalogue part the reasoning themselves.
	return speech{show: show, mayOpenUnseen: m.Known.Name == "", holdBack: Quirks(m.quirks.Load())&opensThinking != 0}
}

func (s *speech) add(piece string) {
	for piece != "" {
		switch s.phase {
		case starting:
			piece = s.start(piece)
		case thinking:
			piece = s.think(piece)
		default:
			s.speak(piece)
			return
		}
	}
}

// start looks for an opening tag, and returns the text that is left for the next phase.
func (s *speech) start(piece string) string {
	s.held.WriteString(piece)
	text := s.held.String()
	word := strings.TrimLeft(text, space)
	for _, tag := range thinkTags {
		if strings.HasPrefix(tag[0], word) && word != tag[0] && len(text) < 256 {
			return ""
		}
		if rest, opens := strings.CutPrefix(word, tag[0]); opens {
			s.phase, s.closing, s.mayOpenUnseen = thinking, tag[1], false
			s.held.Reset()
			return rest
		}
	}
	s.phase = speaking
	s.held.Reset()
	if s.closing != "" { // The space after reasoning is no part of the text.
		return word
	}
	return text
}

// think looks for the closing tag, and returns the text after it.
func (s *speech) think(piece string) string {
	from := max(s.held.Len()-len(s.closing), 0)
	s.held.WriteString(piece)
	text := s.held.String()
	at := strings.Index(text[from:], s.closing)
	if at < 0 {
		return ""
	}
	s.thought += strings.Trim(text[:from+at], space)
	s.phase = starting
	s.held.Reset()
	return text[from+at+len(s.closing):]
}

func (s *speech) speak(piece string) {
	s.text.WriteString(piece)
	if !s.holdBack || !s.mayOpenUnseen {
		s.show(piece)
	}
}

// end settles what is held. Reasoning that was never closed is still reasoning.
func (s *speech) end() {
	held := s.held.String()
	switch {
	case s.phase == ended:
		return
	case s.phase == thinking:
		s.thought += strings.Trim(held, space)
	case s.closing == "" && held != "", strings.Trim(held, space) != "":
		s.speak(held)
	}
	s.phase = ended
	if !s.mayOpenUnseen {
		return
	}
	if thought, text, found := cutUnopened(s.text.String()); found {
		s.thought, s.openedUnseen = thought, true
		s.text.Reset()
		s.text.WriteString(text)
	}
	if s.holdBack && s.text.Len() > 0 {
		s.show(s.text.String())
	}
}

// cutUnopened cuts text at a </think> that closes nothing, unless the text only mentions that tag.
func cutUnopened(text string) (thought, rest string, found bool) {
	thought, rest, found = strings.Cut(text, "</think>")
	quoted := strings.TrimRight(thought, " `'\"") != thought && !strings.HasPrefix(rest, "\n")
	inCode := strings.Count(thought, "```")%2 == 1
	if !found || quoted || inCode || strings.Contains(thought, "<think>") {
		return "", text, false
	}
	return strings.Trim(thought, space), strings.TrimLeft(rest, space), true
}
