package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"context"
	"errors"
	"fmt"
)

// ErrClosed comes from a model, chat or context that is closed.
var ErrClosed = errors.New("sparkinfer: already closed")

// Error is a failure, with the library's account of it.
type Error struct {
	Status  Status
	Message string
}

func (e *Error) Error() string { return "sparkinfer: " + e.Message }
func (e *Error) Unwrap() error { return e.Status }

func fail(status Status, format string, arguments ...any) error {
	return &Error{status, fmt.Sprintf(format, arguments...)}
}

// failure is the place where a call stores its error.
type failure = **C.sparkinfer_error

func check(call func(failure) C.sparkinfer_status) error {
	var stored *C.sparkinfer_error
	status := call(&stored)
	if status == C.SPARKINFER_OK {
		return nil
	}
	defer C.sparkinfer_error_free(stored)
	return &Error{Status(status), C.GoString(C.sparkinfer_error_message(stored))}
}

// cancelled matches ErrCancelled, the context's error, and its cause.
func cancelled(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("%w: %w: %w", ErrCancelled, ctx.Err(), cause)
	}
	return fmt.Errorf("%w: %w", ErrCancelled, context.Cause(ctx))
}
