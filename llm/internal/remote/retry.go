package remote

import (
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/ohfw/ohfw/llm"
)

// maxRetryAfter is the longest wait that a server can ask for and get.
const maxRetryAfter = 10 * time.Minute

// retryLimit returns how many retries a failure deserves. Those that are slow to
// show, or that point at a wrong setting, get fewer.
func (m *Model) retryLimit(e *llm.Error) int {
	limit := *m.Config.NumRetries
	unreachable := e.ID == llm.ErrConnection || e.ID == llm.ErrProxy
	switch {
	case !e.Retryable || e.RetryAfter > maxRetryAfter:
		return 0
	case e.ID == llm.ErrTimeout || e.ID == llm.ErrBadReply || unreachable && !m.reached.Load():
		return min(limit, 2)
	}
	return limit
}

// delay returns the wait before a retry, counted from 1.
func (m *Model) delay(e *llm.Error, retry int) time.Duration {
	if e.RetryAfter > 0 {
		return e.RetryAfter
	}
	c := &m.Config
	wait := math.Ldexp(c.RetryMultiplier, retry-1) * (1 + rand.Float64()/4)
	return seconds(min(max(wait, c.RetryMinWait), c.RetryMaxWait))
}

// retryAfter returns the wait that a response asks for, or zero.
func retryAfter(h http.Header) time.Duration {
	if ms, err := strconv.ParseFloat(h.Get("Retry-After-Ms"), 64); err == nil && ms > 0 {
		return seconds(ms / 1000)
	}
	value := h.Get("Retry-After")
	if s, err := strconv.ParseFloat(value, 64); err == nil && s > 0 {
		return seconds(s)
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The server's own clock is the one that the date refers to.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(at.Sub(now), 0)
}

// seconds converts a time that may be too large for a Duration.
func seconds(s float64) time.Duration { return time.Duration(min(s, 1e9) * float64(time.Second)) }
