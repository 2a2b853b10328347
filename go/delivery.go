package millpond

// #include "bridge.h"
import "C"

import (
	"context"
	"runtime"
	"time"

	"millpond/internal/arrowcalls"
)

// This file has the calls that take or return Arrow batches. Users reach them through the package millarrow.

func init() {
	arrowcalls.NewPublisher = func(pipeline any) (arrowcalls.Publisher, error) { return newPublisher(pipeline.(*Pipeline)) }
	arrowcalls.Share = func(p any) arrowcalls.Publisher { return p.(interface{ untyped() *publisher }).untyped() }
	arrowcalls.NewBatcher = newBatcher
	arrowcalls.Export = func(flush any, table int, out arrowcalls.Batch) error {
		return flush.(*Flush).call(func(ptr *C.millpond_flush, e errorOut) {
			C.millpond_flush_batch(ptr, C.size_t(table), cArray(out), cSchema(out), e)
		})
	}
	arrowcalls.Merge = func(first arrowcalls.Batch, count int, out arrowcalls.Batch) error {
		return call(func(e errorOut) {
			C.millpond_merge(cArray(first), cSchema(first), C.size_t(count), C.MILLPOND_COPY, cArray(out), cSchema(out), e)
		})
	}
}

func cArray(b arrowcalls.Batch) *C.struct_ArrowArray   { return (*C.struct_ArrowArray)(b.Array) }
func cSchema(b arrowcalls.Batch) *C.struct_ArrowSchema { return (*C.struct_ArrowSchema)(b.Schema) }

// deliver locks the handle, and calls push with the delivery's ack.
func (l *handleLock) deliver(ctx context.Context, table string, ack any, waits bool, push func(*C.millpond_ack, errorOut)) error {
	if err := noNUL(ErrInvalid, table); err != nil {
		return err
	}
	if err := l.lock(ctx, waits); err != nil {
		return err
	}
	defer l.unlock()
	return ack.(*Ack).passTo(push)
}

func (p *publisher) Push(ctx context.Context, table string, batch arrowcalls.Batch, ack any, waits bool) error {
	return interruptedBy(ctx, p.deliver(ctx, table, ack, waits, func(ack *C.millpond_ack, e errorOut) {
		if waits {
			C.millpond_push(p.ptr, cString(table), cArray(batch), cSchema(batch), ack, C.MILLPOND_COPY, e)
		} else {
			C.millpond_try_push(p.ptr, cString(table), cArray(batch), cSchema(batch), ack, C.MILLPOND_COPY, e)
		}
	}))
}

type batcher struct {
	*handleLock
	ptr *C.millpond_batcher
}

func newBatcher(from arrowcalls.BatcherSettings) (arrowcalls.Batcher, error) {
	if from.Count < 0 || from.MaxBytes < 0 {
		return nil, newError(ErrConfig, "a Batcher's Count and MaxBytes may not be negative")
	}
	if from.Timeout == 0 {
		return nil, newError(ErrConfig, "a Batcher needs a Timeout; a negative one is off")
	}
	settings := C.millpond_batcher_settings{
		struct_size: C.sizeof_millpond_batcher_settings, count: C.size_t(from.Count), timeout_ns: C.int64_t(from.Timeout),
		max_bytes: C.size_t(from.MaxBytes), on_conflict: C.millpond_on_conflict(from.OnConflict),
	}
	if from.Timeout < 0 {
		settings.timeout_ns = C.MILLPOND_FOREVER
	}
	var ptr *C.millpond_batcher
	log := C.bridge_logger(newHandle(from.Logger))
	if err := call(func(e errorOut) { C.millpond_batcher_new(&settings, &log, &ptr, e) }); err != nil {
		return nil, err
	}
	b := &batcher{newHandleLock(nil, func() { C.millpond_batcher_free(ptr) }), ptr}
	runtime.AddCleanup(b, (*handleLock).abandon, b.handleLock)
	return b, nil
}

func (b *batcher) Push(table string, batch arrowcalls.Batch, ack any, now time.Duration) (uint32, error) {
	var pushed C.millpond_pushed
	err := b.deliver(context.Background(), table, ack, true, func(ack *C.millpond_ack, e errorOut) {
		C.millpond_batcher_push(b.ptr, cString(table), cArray(batch), cSchema(batch), ack, C.MILLPOND_COPY, C.int64_t(now), &pushed, e)
	})
	return uint32(pushed), err
}

func (b *batcher) Pop(out arrowcalls.Batch) (table, reason string, ack any, err error) {
	err = b.do(context.Background(), func(e errorOut) {
		var ptr *C.millpond_ack
		var name *C.char
		var why C.millpond_reason
		C.millpond_batcher_pop(b.ptr, cArray(out), cSchema(out), &ptr, &name, &why, e)
		if ptr != nil {
			table, reason, ack = C.GoString(name), string(reasons[why]), ownAck(ptr)
		}
	})
	return table, reason, ack, err
}

func (b *batcher) Deadline() (time.Duration, bool) {
	var deadline C.int64_t
	err := b.do(context.Background(), func(e errorOut) { C.millpond_batcher_deadline(b.ptr, &deadline, e) })
	return time.Duration(deadline), err == nil && deadline >= 0
}

func (b *batcher) Tick(now time.Duration) error {
	return b.do(context.Background(), func(e errorOut) { C.millpond_batcher_tick(b.ptr, C.int64_t(now), e) })
}

func (b *batcher) Drain() error {
	return b.do(context.Background(), func(e errorOut) { C.millpond_batcher_drain(b.ptr, e) })
}

func (b *batcher) Cancel() error {
	return b.do(context.Background(), func(e errorOut) { C.millpond_batcher_cancel(b.ptr, e) })
}

func (b *batcher) Close() error { return b.close() }
