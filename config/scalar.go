package config

import (
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/ohfw/ohfw/internal/bytesize"
)

// scalar converts a value to type t, or says what it must be. It never repeats
// the value, which could be a credential under the wrong key.
func (l *loader) scalar(raw any, t reflect.Type, as reading, dir string) (value any, problem string) {
	if _, isTable := raw.(table); isTable {
		return nil, "must be a single value, not a table"
	}
	// Variables and flags are text, so every other value is read through its text too.
	text := strings.TrimSpace(fmt.Sprint(raw))
	switch {
	case t.Kind() == reflect.String:
		if s, ok := raw.(string); ok {
			return l.text(s, as, dir)
		}
		return nil, "must be a string, in quotes"
	case as == asAccess && strings.EqualFold(text, NetworkAsk):
		return NetworkAsk, ""
	case as == asAccess:
		return parseBool(text, `must be true, false or "ask"`)
	case t.Kind() == reflect.Bool:
		return parseBool(text, "must be true or false")
	case as == asSize:
		if size := bytesize.Parse(text); size > 0 || text == "0" {
			return size, ""
		}
		return nil, `must be a size with its unit, such as "512MiB" or "4GB"`
	case as == asSeconds || t == reflect.TypeFor[time.Duration]():
		d, ok := parseTime(text)
		if !ok {
			return nil, `must be a number of seconds, or a time such as "30s" or "5m", and not negative`
		}
		if t.Kind() == reflect.Float64 {
			return d.Seconds(), ""
		}
		return d, ""
	}
	return parseNumber(text, t.Kind() != reflect.Float64, as == asSigned)
}

func (l *loader) text(s string, as reading, dir string) (value any, problem string) {
	switch {
	case as == asWord:
		return canonical(strings.TrimSpace(s)), ""
	case as == asPath && s == "":
		return nil, "must be a path, and is empty"
	case strings.HasPrefix(s, workspaceVariable):
	case as == asPath, as == asProgram && filepath.Base(s) != s:
		path, err := l.absolute(dir, s)
		if err != nil {
			return nil, "is not a usable path: " + err.Error()
		}
		return path, ""
	}
	return s, ""
}

func parseBool(text, otherwise string) (value any, problem string) {
	switch strings.ToLower(text) {
	case "true", "1", "yes", "on":
		return true, ""
	case "false", "0", "no", "off":
		return false, ""
	}
	return nil, otherwise
}

func parseTime(text string) (time.Duration, bool) {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil {
		return time.Duration(math.Round(seconds * 1e9)), seconds >= 0 && seconds < math.MaxInt64/1e9
	}
	d, err := time.ParseDuration(text)
	return d, err == nil && d >= 0
}

func parseNumber(text string, whole, signed bool) (value any, problem string) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && whole && (n >= 0 || signed) {
		return n, ""
	}
	f, err := strconv.ParseFloat(text, 64)
	switch {
	case whole && (err != nil || f != math.Trunc(f) || math.Abs(f) > 1<<53):
		return nil, "must be a whole number"
	case err != nil || math.IsNaN(f) || math.IsInf(f, 0):
		return nil, "must be a number"
	case f < 0 && !signed:
		return nil, "must not be negative"
	case whole:
		return int64(f), ""
	}
	return f, ""
}
