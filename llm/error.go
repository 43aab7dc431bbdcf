package llm

import (
	"errors"
	"time"
)

// ErrorID is the stable name of a kind of failure.
type ErrorID string

// The kinds of failure.
const (
	ErrConfig       ErrorID = "llm_config"        // a setting is missing or wrong
	ErrAuth         ErrorID = "llm_auth"          // the key or token was refused
	ErrQuota        ErrorID = "llm_quota"         // the account is out of credit, or at its spending limit
	ErrBaseURL      ErrorID = "llm_base_url"      // no model API answers at that address
	ErrUnknownModel ErrorID = "llm_unknown_model" // the server has no such model
	ErrProxy        ErrorID = "llm_proxy"         // the HTTP proxy is dead or refuses
	ErrConnection   ErrorID = "llm_connection"    // the server cannot be reached
	ErrRateLimit    ErrorID = "llm_rate_limit"
	ErrServer       ErrorID = "llm_server"           // the server failed or is overloaded
	ErrOverflow     ErrorID = "llm_context_overflow" // the prompt must shrink
	ErrCutStream    ErrorID = "llm_cut_stream"       // the reply ended early
	ErrTimeout      ErrorID = "llm_timeout"          // the server fell silent
	ErrBadReply     ErrorID = "llm_bad_reply"        // the reply is empty or malformed
	ErrBadRequest   ErrorID = "llm_bad_request"      // the server refused the request
	ErrRefused      ErrorID = "llm_refused"          // a content filter stopped the reply
)

// Error makes each id a target for [errors.Is].
func (id ErrorID) Error() string { return string(id) }

// Error is a classified failure of a model. It never holds a credential.
type Error struct {
	ID ErrorID
	// Message names the cause and the setting to change.
	Message string
	// Status is the HTTP status, if there was one.
	Status int
	// Retryable says that the same request may succeed later. Providers have already
	// retried by the time that they return such an error, so callers should not.
	Retryable bool
	// RetryAfter is the wait that the server asked for, if any.
	RetryAfter time.Duration
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the id, so that errors.Is(err, llm.ErrOverflow) works.
func (e *Error) Unwrap() error { return e.ID }

// IDOf returns the id of err, or "" if it has none.
func IDOf(err error) ErrorID {
	id, _ := errors.AsType[ErrorID](err)
	return id
}
