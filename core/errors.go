package core

import (
	"context"
	"errors"
	"fmt"
)

// ErrorID is the extras.error_id of an error observation. Each id is also an
// error value, for use with [errors.Is].
type ErrorID string

// The ways in which an action can fail.
const (
	ErrUnsupported      ErrorID = "unsupported_action" // no handler has this kind
	ErrInvalidArguments ErrorID = "invalid_arguments"
	ErrDenied           ErrorID = "denied"  // by a guard, or for lack of a permission
	ErrTimeout          ErrorID = "timeout" // the outcome is unknown
	ErrCancelled        ErrorID = "cancelled"
	ErrHandlerFailed    ErrorID = "handler_failed"
	ErrPluginCrashed    ErrorID = "plugin_crashed"
	ErrTooLarge         ErrorID = "too_large"
	ErrInterrupted      ErrorID = "interrupted" // the host died; the outcome is unknown
)

func (id ErrorID) Error() string { return string(id) }

// Error is a failure with an id that survives the log and every plugin runtime.
type Error struct {
	ID      ErrorID
	Message string
}

// Errorf returns an [*Error] with a formatted message.
func Errorf(id ErrorID, format string, args ...any) error {
	return &Error{ID: id, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the error's id.
func (e *Error) Unwrap() error { return e.ID }

// IDOf returns the id that err wraps. An error without a known id is
// [ErrHandlerFailed], unless it comes from a context.
func IDOf(err error) ErrorID {
	switch id, _ := errors.AsType[ErrorID](err); id {
	case ErrUnsupported, ErrInvalidArguments, ErrDenied, ErrTimeout, ErrCancelled,
		ErrHandlerFailed, ErrPluginCrashed, ErrTooLarge, ErrInterrupted:
		return id
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return ErrTimeout
	case errors.Is(err, context.Canceled):
		return ErrCancelled
	}
	return ErrHandlerFailed
}

// Failure returns the error observation that records err.
func Failure(err error) Event {
	return NewObservation(KindError, err.Error(), Object(`{"error_id":"`+IDOf(err)+`"}`))
}
