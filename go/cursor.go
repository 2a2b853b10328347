package millpond

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"runtime"
	"time"
)

// A Cursor tracks how far a source of your own has been delivered, so that the source knows what it may forget.
// It passes a delivery only when that delivery and all earlier ones are finally committed.
type Cursor struct {
	ptr *C.millpond_cursor
}

// NewCursor makes a cursor that has passed nothing.
func NewCursor() *Cursor {
	var ptr *C.millpond_cursor
	C.millpond_cursor_new(&ptr, nil)
	cursor := &Cursor{ptr}
	// The cleanup gets a copy of ptr, since ptr may share a tiny allocation with the cursor, and AddCleanup would
	// then panic.
	handle := ptr
	runtime.AddCleanup(cursor, func(struct{}) { C.millpond_cursor_free(handle) }, struct{}{})
	return cursor
}

// Track makes the ack for the source's next delivery. position is the source's position after that delivery.
func (c *Cursor) Track(position uint64) *Ack {
	defer runtime.KeepAlive(c)
	var ptr *C.millpond_ack
	C.millpond_cursor_track(c.ptr, C.uint64_t(position), &ptr, nil)
	return ownAck(ptr)
}

// Position returns the position of the last delivery that the cursor has passed, or false if there is none.
func (c *Cursor) Position() (uint64, bool) {
	defer runtime.KeepAlive(c)
	var position C.uint64_t
	ok := C.millpond_cursor_position(c.ptr, &position)
	return uint64(position), bool(ok)
}

// OpenCount is how many deliveries the cursor has not passed.
func (c *Cursor) OpenCount() int {
	defer runtime.KeepAlive(c)
	return int(C.millpond_cursor_open_count(c.ptr))
}

// WaitBelow waits until fewer than window deliveries are unsettled. Once a delivery has been aborted, it fails
// with [ErrAborted] and the reason.
func (c *Cursor) WaitBelow(ctx context.Context, window int) error {
	defer runtime.KeepAlive(c)
	if window < 1 {
		return newError(ErrInvalid, "the window is %d, and must be 1 or more", window)
	}
	// The C call has no interrupter, so this makes short waits, and checks the context between them.
	const step = C.int64_t(20 * time.Millisecond)
	for ctx.Err() == nil {
		err := call(func(e errorOut) { C.millpond_cursor_wait_below(c.ptr, C.size_t(window), step, e) })
		if !errors.Is(err, errTimedOut) {
			return err
		}
	}
	return ctx.Err()
}
