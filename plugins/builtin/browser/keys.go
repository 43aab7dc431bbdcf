package browser

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp/kb"
)

// parseKeys returns the keys of a combination such as "Control+Shift+Tab" or "Control++".
func parseKeys(combination string) ([]kb.Key, error) {
	var keys []kb.Key
	for rest := combination; rest != "" && len(keys) < 8; {
		name, after, more := strings.Cut(rest[1:], "+")
		key, err := findKey(rest[:1] + name)
		if err != nil {
			return nil, err
		}
		if keys, rest = append(keys, key), after; !more {
			return keys, nil
		}
	}
	return nil, fmt.Errorf(`%.40q is not a key combination such as "Enter" or "Control+a"`, combination)
}

// findKey returns the key with a character, a name ("Enter") or a code ("KeyA").
func findKey(name string) (kb.Key, error) {
	if r, size := utf8.DecodeRuneInString(name); size > 0 && size == len(name) {
		if r == '\n' {
			r = '\r'
		}
		if key := kb.Keys[r]; key != nil && r < utf8.RuneSelf {
			return *key, nil
		}
		return kb.Key{Key: name, Text: name}, nil
	}
	wanted := strings.ToLower(strings.TrimSpace(name))
	if wanted == "controlormeta" && runtime.GOOS == "darwin" {
		wanted = "meta"
	}
	if alias, ok := map[string]string{
		"controlormeta": "control", "ctrl": "control", "cmd": "meta", "esc": "escape", "return": "enter",
		"up": "arrowup", "down": "arrowdown", "left": "arrowleft", "right": "arrowright",
	}[wanted]; ok {
		wanted = alias
	}
	best := rune(-1)
	for r, key := range kb.Keys {
		if !key.Shift && (strings.EqualFold(key.Key, wanted) || strings.EqualFold(key.Code, wanted)) && (best < 0 || r < best) {
			best = r
		}
	}
	if best < 0 || wanted == "" {
		return kb.Key{}, fmt.Errorf("there is no key %.30q; use one character or a name such as Enter, Tab, Escape or ArrowDown, and fill for text", name)
	}
	return *kb.Keys[best], nil
}

// modifier returns a key's bit among the modifiers of an input event, or zero.
func modifier(key kb.Key) int64 {
	return int64(map[string]kb.Modifier{"Alt": kb.ModifierAlt, "Control": kb.ModifierCtrl, "Meta": kb.ModifierMeta, "Shift": kb.ModifierShift}[key.Key])
}

// strike presses keys in order and releases them in reverse.
func (t *tab) strike(ctx context.Context, keys ...kb.Key) error {
	const shift = int64(kb.ModifierShift)
	var held int64
	var downs, ups []input.DispatchKeyEventParams
	for _, key := range keys {
		if len(key.Text) == 1 && held&shift != 0 && unicode.IsLetter(rune(key.Text[0])) {
			key = *kb.Keys[unicode.ToUpper(rune(key.Text[0]))]
		}
		event := input.DispatchKeyEventParams{Type: kb.KeyUp, Key: key.Key, Code: key.Code, WindowsVirtualKeyCode: key.Windows, Modifiers: held}
		ups = append(ups, event)
		held |= modifier(key)
		event.Type, event.Modifiers = kb.KeyRawDown, held
		if key.Text != "" && held&^shift == 0 {
			event.Type, event.Text = kb.KeyDown, key.Text
		}
		downs = append(downs, event)
	}
	slices.Reverse(ups)
	for _, event := range append(downs, ups...) {
		if err := tell(ctx, t.session, input.DispatchKeyEvent, event); err != nil {
			return err
		}
	}
	return nil
}
