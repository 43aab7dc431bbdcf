package fetch

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/html"
)

var (
	unseen = []string{"script", "style", "noscript", "template", "svg", "iframe"}
	blocks = strings.Fields("title p div br hr pre tr ul ol li dl dt dd table section article header footer nav main aside blockquote figure form h1 h2 h3 h4 h5 h6")
)

// readable returns a page's text, with headings, lists and links marked as in Markdown.
func readable(page string) string {
	var out strings.Builder
	var gap, mark, link string // gap and mark wait for the next text
	hidden, verbatim := 0, 0
	write := func(text string) {
		if out.Len() > 0 {
			out.WriteString(gap)
		}
		out.WriteString(mark + text)
		gap, mark = "", ""
	}
	space := func() {
		if gap == "" {
			gap = " "
		}
	}
	for tokens := html.NewTokenizer(strings.NewReader(page)); tokens.Next() != html.ErrorToken; {
		t := tokens.Token()
		step := 0
		switch t.Type {
		case html.StartTagToken:
			step = 1
		case html.EndTagToken:
			step = -1
		case html.CommentToken, html.DoctypeToken:
			continue
		}
		switch {
		case t.Type != html.TextToken && slices.Contains(unseen, t.Data):
			hidden = max(0, hidden+step)
		case hidden > 0:
		case t.Type == html.TextToken && verbatim > 0:
			write(t.Data)
		case t.Type == html.TextToken:
			if strings.TrimLeftFunc(t.Data, unicode.IsSpace) != t.Data {
				space()
			}
			if words := strings.Join(strings.Fields(t.Data), " "); words != "" {
				write(words)
			}
			if strings.TrimRightFunc(t.Data, unicode.IsSpace) != t.Data {
				space()
			}
		case t.Data == "a" && step > 0 && verbatim == 0:
			if i := slices.IndexFunc(t.Attr, func(a html.Attribute) bool { return a.Key == "href" && !strings.HasPrefix(a.Val, "#") }); i >= 0 && link == "" {
				link, mark = t.Attr[i].Val, mark+"["
			}
		case t.Data == "a" && link != "":
			if opened, empty := strings.CutSuffix(mark, "["); empty {
				mark = opened
			} else {
				out.WriteString("](" + link + ")")
			}
			link = ""
		case (t.Data == "td" || t.Data == "th") && step > 0 && gap != "\n":
			gap = " | "
		case slices.Contains(blocks, t.Data):
			if gap = "\n"; t.Data == "pre" {
				verbatim = max(0, verbatim+step)
			} else if step > 0 && t.Data == "li" && mark == "" {
				mark = "- "
			} else if step > 0 && len(t.Data) == 2 && t.Data[0] == 'h' && t.Data != "hr" {
				mark = strings.Repeat("#", int(t.Data[1]-'0')) + " " + mark
			}
		}
	}
	return out.String()
}
