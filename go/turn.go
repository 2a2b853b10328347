package millpond

// #include "bridge.h"
import "C"

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

// How long a call that must not wait lets another goroutine finish its own.
const (
	tryPatience      = 10 * time.Millisecond
	callbackPatience = time.Second
)

// A turn gives goroutines a C handle that only one may use at a time, and ends the waits of the one
// that has it when its context ends.
//
// The watch on a context stays between calls, so a loop with one context pays for it once. It may
// thus interrupt an idle handle. A call with that context then never gets as far as the library,
// and a call with another clears the interruption first.
type turn struct {
	users  atomic.Int32  // The goroutine whose turn it is, and those that wait for one.
	passed chan struct{} // Carries the turn from one that ends it to the first that waits.

	// The rest belongs to the goroutine whose turn it is.
	free        func() // nil once closed
	interrupter *C.millpond_interrupter
	watched     <-chan struct{}
	unwatch     func()
}

func newTurn(interrupter *C.millpond_interrupter, free func()) *turn {
	return &turn{passed: make(chan struct{}, 1), interrupter: interrupter, free: free}
}

// begin is followed by end if it succeeds.
func (t *turn) begin(ctx context.Context, waits bool) error {
	if t.users.Add(1) > 1 {
		if err := t.queue(ctx, waits); err != nil {
			t.leaveQueue()
			return err
		}
	}
	if t.free == nil {
		t.end()
		return errHandleClosed
	}
	if waits && ctx.Done() != t.watched {
		t.watch(ctx)
	}
	// Looked at with the turn in hand: the goroutine before may have used up the interruption.
	if err := ctx.Err(); err != nil {
		t.end()
		return err
	}
	return nil
}

var errHandleClosed = fmt.Errorf("%w: this publisher, simulation or Batcher takes no more calls", ErrClosed)

func (t *turn) end() {
	if t.users.Add(-1) > 0 {
		t.passed <- struct{}{}
	}
}

// leaveQueue stops waiting. With no other user left, the turn is already on its way to this goroutine,
// which passes it on unless a newcomer takes it first.
func (t *turn) leaveQueue() {
	for {
		if users := t.users.Load(); users > 1 && t.users.CompareAndSwap(users, users-1) {
			return
		}
		select {
		case <-t.passed:
			t.end()
			return
		default:
			runtime.Gosched()
		}
	}
}

func (t *turn) queue(ctx context.Context, waits bool) error {
	var patience <-chan time.Time
	if !waits {
		patience = time.After(tryPatience)
	} else if C.bridge_in_callback() {
		patience = time.After(callbackPatience)
	}
	select {
	case <-t.passed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-patience:
		if !waits {
			return fail(ErrFull, "another goroutine is waiting in this publisher")
		}
		return fail(ErrWouldDeadlock, "a callback used a publisher, simulation or Batcher that is in a call; give it its own")
	}
}

func (t *turn) watch(ctx context.Context) {
	if t.unwatch != nil {
		t.unwatch()
	}
	t.watched, t.unwatch = ctx.Done(), nil
	if t.watched == nil {
		return
	}
	interrupter, fired := t.interrupter, make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		C.millpond_interrupter_interrupt(interrupter)
		close(fired)
	})
	t.unwatch = func() {
		if !stop() {
			<-fired
			C.millpond_interrupter_clear(interrupter)
		}
	}
}

// do makes one C call in a turn of its own.
func (t *turn) do(ctx context.Context, f func(errorOut)) error {
	if err := t.begin(ctx, true); err != nil {
		return err
	}
	defer t.end()
	return call(f)
}

func (t *turn) close() error {
	// Beginning with no context ends the watch, so nothing else has the interrupter.
	if err := t.begin(context.Background(), true); err == errHandleClosed {
		return nil
	} else if err != nil {
		return err
	}
	free := t.free
	t.free = nil
	t.end()
	C.millpond_interrupter_free(t.interrupter)
	free()
	return nil
}

// abandon closes the handle of an owner that was collected.
func (t *turn) abandon() { go t.close() }
