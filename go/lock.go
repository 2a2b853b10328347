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

// How long a call waits for another goroutine to unlock the handle, if it is a Try call or comes from a
// callback.
const (
	tryLockTimeout      = 10 * time.Millisecond
	callbackLockTimeout = time.Second
)

// A handleLock guards a C handle that only one goroutine may use at a time. When the context of the goroutine
// that holds the lock ends, the handleLock interrupts that goroutine's wait in the library.
//
// The watch on a context stays in place between calls, so a loop with one context pays for it once. The watch
// may therefore interrupt an idle handle. A call with that context then fails before it reaches the library,
// and a call with another context clears the interruption first.
type handleLock struct {
	users  atomic.Int32  // Counts the goroutine that holds the lock, and those that wait for it.
	passed chan struct{} // Passes the lock from the goroutine that unlocks to the first that waits.

	// The remaining fields belong to the goroutine that holds the lock.
	free        func() // nil once closed
	interrupter *C.millpond_interrupter
	watched     <-chan struct{}
	unwatch     func()
}

func newHandleLock(interrupter *C.millpond_interrupter, free func()) *handleLock {
	return &handleLock{passed: make(chan struct{}, 1), interrupter: interrupter, free: free}
}

// lock takes the lock. If it succeeds, the caller must call unlock.
func (l *handleLock) lock(ctx context.Context, waits bool) error {
	if l.users.Add(1) > 1 {
		if err := l.queue(ctx, waits); err != nil {
			l.leaveQueue()
			return err
		}
	}
	if l.free == nil {
		l.unlock()
		return errHandleClosed
	}
	if waits && ctx.Done() != l.watched {
		l.watch(ctx)
	}
	// The context is checked with the lock held, since the previous holder may have used up the interruption.
	if err := ctx.Err(); err != nil {
		l.unlock()
		return err
	}
	return nil
}

var errHandleClosed = fmt.Errorf("%w: this publisher, simulation or Batcher takes no more calls", ErrClosed)

func (l *handleLock) unlock() {
	if l.users.Add(-1) > 0 {
		l.passed <- struct{}{}
	}
}

// leaveQueue gives up waiting for the lock. If no other user is left, the lock is already on its way to this
// goroutine, which then unlocks it, unless a newcomer takes it first.
func (l *handleLock) leaveQueue() {
	for {
		if users := l.users.Load(); users > 1 && l.users.CompareAndSwap(users, users-1) {
			return
		}
		select {
		case <-l.passed:
			l.unlock()
			return
		default:
			runtime.Gosched()
		}
	}
}

func (l *handleLock) queue(ctx context.Context, waits bool) error {
	var timeout <-chan time.Time
	if !waits {
		timeout = time.After(tryLockTimeout)
	} else if C.bridge_in_callback() {
		timeout = time.After(callbackLockTimeout)
	}
	select {
	case <-l.passed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-timeout:
		if !waits {
			return newError(ErrFull, "another goroutine is waiting in this publisher")
		}
		return newError(ErrWouldDeadlock, "a callback used a publisher, simulation or Batcher that is in a call; give it its own")
	}
}

func (l *handleLock) watch(ctx context.Context) {
	if l.unwatch != nil {
		l.unwatch()
	}
	l.watched, l.unwatch = ctx.Done(), nil
	if l.watched == nil {
		return
	}
	interrupter, fired := l.interrupter, make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		C.millpond_interrupter_interrupt(interrupter)
		close(fired)
	})
	l.unwatch = func() {
		if !stop() {
			<-fired
			C.millpond_interrupter_clear(interrupter)
		}
	}
}

// do makes one C call with the lock held.
func (l *handleLock) do(ctx context.Context, f func(errorOut)) error {
	if err := l.lock(ctx, true); err != nil {
		return err
	}
	defer l.unlock()
	return call(f)
}

func (l *handleLock) close() error {
	// Locking with the background context ends the watch, so nothing else is using the interrupter.
	if err := l.lock(context.Background(), true); err == errHandleClosed {
		return nil
	} else if err != nil {
		return err
	}
	free := l.free
	l.free = nil
	l.unlock()
	C.millpond_interrupter_free(l.interrupter)
	free()
	return nil
}

// abandon closes the handle of an owner that was garbage-collected.
func (l *handleLock) abandon() { go l.close() }
