package millpond

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// A Status is a kind of error. Test for one with [errors.Is], or get it with [errors.As].
type Status int32

// The kinds of error. More may be added. A wait that is ended by its context returns the context's error.
const (
	ErrInvalid       Status = C.MILLPOND_INVALID        // An argument, a struct type or a record is wrong.
	ErrConfig        Status = C.MILLPOND_CONFIG         // The configuration is wrong.
	ErrConflict      Status = C.MILLPOND_CONFLICT       // One column name has two types.
	ErrLimit         Status = C.MILLPOND_LIMIT          // The input is past a stated limit.
	ErrFull          Status = C.MILLPOND_FULL           // A queue is full, and the call does not wait.
	ErrStalled       Status = C.MILLPOND_STALLED        // A sink made no progress for drain_stall_seconds.
	ErrClosed        Status = C.MILLPOND_CLOSED         // The pipeline or the publisher is closed.
	ErrCancelled     Status = C.MILLPOND_CANCELLED      // The pipeline was cancelled.
	ErrWouldDeadlock Status = C.MILLPOND_WOULD_DEADLOCK // A callback made a call that would wait for itself.
	ErrSink          Status = C.MILLPOND_SINK           // A sink failed permanently.
	ErrTransient     Status = C.MILLPOND_TRANSIENT      // A sink wraps this to have its call made again.
	ErrSource        Status = C.MILLPOND_SOURCE         // A source failed.
	ErrWAL           Status = C.MILLPOND_WAL            // The write-ahead log failed, or is damaged.
	ErrAborted       Status = C.MILLPOND_ABORTED        // An ack was aborted, or its commit failed.
	ErrPanic         Status = C.MILLPOND_PANIC          // A callback panicked, or Millpond has a bug.
	ErrIncomplete    Status = C.MILLPOND_INCOMPLETE     // The report shows a loss, or a sink that failed.

	errTimedOut    Status = C.MILLPOND_TIMED_OUT
	errInterrupted Status = C.MILLPOND_INTERRUPTED
)

// Error names the status in a word or two.
func (s Status) Error() string {
	return "millpond: " + C.GoString(C.millpond_status_name(C.millpond_status(s)))
}

// An Error is an error from the library. Get it with [errors.As]. It wraps its [Status]. If a Go sink or commit
// hook caused it, it also wraps the error that the sink or hook returned.
type Error struct {
	Status Status

	// Where the error happened. Each field is empty, or 0, if it does not apply.
	Egress string // The egress that failed, is full or was waited for. After a close, the first that failed.
	Key    string // The dotted path of the setting that is wrong, such as "egress.0.batch_size".
	File   string // The configuration file or the input in which the fault lies.
	Line   int    // The line of the configuration or of the input, counted from 1.

	message string
	causes  []error
}

// Error says what happened and where.
func (e *Error) Error() string { return "millpond: " + e.message }

// Unwrap gives the status, then the causes.
func (e *Error) Unwrap() []error { return append([]error{e.Status}, e.causes...) }

func newError(status Status, format string, args ...any) error {
	return &Error{Status: status, message: fmt.Sprintf(format, args...)}
}

// interruptedBy gives the context's error for a wait that the context ended.
func interruptedBy(ctx context.Context, err error) error {
	if e, ok := err.(*Error); ok && e.Status == errInterrupted && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// withCause adds cause to err, so that errors.Is finds it.
func withCause(err, cause error) error {
	if f, ok := err.(*Error); ok && cause != nil {
		f.causes = append(f.causes, cause)
	}
	return err
}

type errorOut = **C.millpond_error

// call runs a C function, and returns the error that the function stored in its last argument.
func call(f func(errorOut)) error {
	var e *C.millpond_error
	f(&e)
	return takeError(e)
}

func takeError(e *C.millpond_error) error {
	if e == nil {
		return nil
	}
	defer C.millpond_error_free(e)
	return readError(e)
}

func readError(from *C.millpond_error) *Error {
	e := &Error{
		Status: Status(C.millpond_error_status(from)), message: C.GoString(C.millpond_error_message(from)),
		Egress: C.GoString(C.millpond_error_egress(from)), Key: C.GoString(C.millpond_error_key(from)),
		File: C.GoString(C.millpond_error_file(from)), Line: int(C.millpond_error_line(from)),
	}
	if source := C.bridge_source(from); source != 0 {
		e.causes = []error{handleValue[error](source)}
	}
	return e
}

// toCError converts the error of a Go callback into the error that the library expects.
func toCError(err error, status Status) *C.millpond_error {
	if err == nil {
		return nil
	}
	if _, ok := err.(*panicError); ok {
		status = ErrPanic
	}
	e := C.millpond_error_new(C.millpond_status(status), cMessage(err))
	C.bridge_set_source(e, newHandle(err))
	return e
}

// cMessage formats a message for C. It uses fmt, which recovers if an Error method panics.
func cMessage(message any) *C.char {
	return cString(strings.ReplaceAll(fmt.Sprint(message), "\x00", `\0`))
}

func sinkStatus(err error) (status Status) {
	status = ErrSink
	// errors.Is calls the error's Unwrap and Is methods, which are the host's code and may panic.
	_ = catchPanic(func() error {
		if errors.Is(err, ErrTransient) {
			status = ErrTransient
		}
		return nil
	})
	return status
}
