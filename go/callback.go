package millpond

// #include "bridge.h"
import "C"

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/cgo"
	"runtime/debug"
)

type panicError struct {
	value any
	stack []byte
}

func (p *panicError) Error() string { return fmt.Sprintf("panic: %v", p.value) }

// catchPanic runs the host's code, and returns a panic as an error. A panic must never unwind into the library.
func catchPanic(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &panicError{value, debug.Stack()}
		}
	}()
	return f()
}

// callHost is like catchPanic, and also logs a panic's stack, which is too long for an error message.
func callHost(logger *slog.Logger, what string, f func() error) error {
	err := catchPanic(f)
	if p, ok := err.(*panicError); ok {
		_ = catchPanic(func() error {
			orDefault(logger).Error("millpond: "+what+" panicked", "panic", p.value, "stack", string(p.stack))
			return nil
		})
	}
	return err
}

func orDefault(logger *slog.Logger) *slog.Logger {
	if logger == nil {
		return slog.Default()
	}
	return logger
}

func newHandle(value any) C.uintptr_t { return C.uintptr_t(cgo.NewHandle(value)) }

func handleValue[T any](handle C.uintptr_t) T { return cgo.Handle(handle).Value().(T) }

//export goMillpondDestroy
func goMillpondDestroy(handle C.uintptr_t) { cgo.Handle(handle).Delete() }

//export goMillpondLog
func goMillpondLog(handle C.uintptr_t, from C.millpond_level, message *C.char) {
	level := slog.LevelInfo
	if from == C.MILLPOND_LEVEL_WARNING {
		level = slog.LevelWarn
	}
	// If the logger itself panics, there is nowhere to report the panic.
	_ = catchPanic(func() error {
		orDefault(handleValue[*slog.Logger](handle)).Log(context.Background(), level, "millpond: "+C.GoString(message))
		return nil
	})
}
