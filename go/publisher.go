package millpond

// #include "bridge.h"
import "C"

import (
	"context"
	"reflect"
	"runtime"
	"unsafe"

	"millpond/internal/layout"
)

// A Publisher publishes structs of type T as rows of one table. Each egress gets its rows in the order of
// the calls. Goroutines that share one take turns, so busy ones should each have their own.
//
// Each exported field of T is a column, including the fields of embedded structs. The column's name comes from
// the tag `millpond:"name,option"`, or else from the json tag, or else from the field's name. The tag "-"
// leaves a field out.
//
//	bool, integers, floats    a column of that type
//	time.Time                 a timestamp in UTC; options ns (the default), us, ms, s; or date
//	int64                     with one of those units, a timestamp counted from 1970
//	int32                     with the option date, days since 1970
//	time.Duration, int64      with duration or duration(unit), a duration
//	int64, decimal128.Num     with decimal(precision,scale), a decimal
//	string, []byte, [N]byte   text, bytes, bytes; options text, bytes, list, and uuid for [16]byte
//	json.RawMessage           JSON, and null if empty; so is a string or []byte with the option json
//	a struct                  a struct
//	[]T, [N]T, map[string]T   a list, a list, a map; an option is that of T
//	any type                  with text, what its MarshalText gives; with json, what json.Marshal does
//	*T, Null[T], sql.Null…    a column of T that may be null
type Publisher[T any] struct {
	handle *publisher
	layout *declaredLayout

	// These fields belong to the goroutine that has locked the handle.
	packer *layout.Packer
	one    [1]T // A single row is copied here, so that it needs no allocation.
}

// publisher is the C handle, which several Publishers may share.
type publisher struct {
	*handleLock
	pipeline *Pipeline
	ptr      *C.millpond_publisher
}

func newPublisher(pipeline *Pipeline) (*publisher, error) {
	var ptr *C.millpond_publisher
	var interrupter *C.millpond_interrupter
	err := pipeline.call(func(p *C.millpond_pipeline, e errorOut) {
		if C.millpond_publisher_new(p, &ptr, e) == C.MILLPOND_OK {
			C.millpond_publisher_interrupter(ptr, &interrupter, e)
		}
	})
	if err != nil {
		C.millpond_publisher_free(ptr)
		return nil, err
	}
	p := &publisher{newHandleLock(interrupter, func() { C.millpond_publisher_free(ptr) }), pipeline, ptr}
	runtime.AddCleanup(p, (*handleLock).abandon, p.handleLock)
	return p, nil
}

// NewPublisher makes a publisher of rows of table. It fails with [ErrInvalid] if T cannot be a row, or
// [ErrConflict] if another type gives a column of that table another type.
func NewPublisher[T any](pipeline *Pipeline, table string) (*Publisher[T], error) {
	row, err := pipeline.layout(reflect.TypeFor[T](), table)
	if err != nil {
		return nil, err
	}
	handle, err := newPublisher(pipeline)
	if err != nil {
		return nil, err
	}
	return &Publisher[T]{handle: handle, layout: row, packer: layout.NewPacker(row.Plan)}, nil
}

// Share gives p a second type of row. The two are one publisher: their rows keep their order and fill the
// same batches, and flushing or closing either does so for both.
func Share[U, T any](p *Publisher[T], table string) (*Publisher[U], error) {
	row, err := p.handle.pipeline.layout(reflect.TypeFor[U](), table)
	if err != nil {
		return nil, err
	}
	return &Publisher[U]{handle: p.handle, layout: row, packer: layout.NewPacker(row.Plan)}, nil
}

// Publish copies one row for each egress that wants it. After a failure, no egress has the row. While a queue
// is full it waits, until ctx ends or it fails with [ErrStalled]. [Publisher.PublishMany] is several times
// faster.
//
// It also fails with [ErrInvalid] for a bad value, such as text that is not UTF-8, with [ErrLimit] or
// [ErrClosed], or with the error that ended an egress.
func (p *Publisher[T]) Publish(ctx context.Context, row T) error {
	return p.publishOne(ctx, &row, true)
}

// PublishMany publishes rows as [Publisher.Publish] does, stops at the first that fails, and returns how many
// it published. It calls into C once, or for a long slice once for every 256 KiB of structs or 1 MiB of one
// field's text.
func (p *Publisher[T]) PublishMany(ctx context.Context, rows []T) (int, error) {
	return p.publishMany(ctx, rows, true)
}

// TryPublish is like [Publisher.Publish], but fails with [ErrFull] instead of waiting for room.
func (p *Publisher[T]) TryPublish(row T) error {
	return p.publishOne(context.Background(), &row, false)
}

// TryPublishMany is like [Publisher.PublishMany], but fails with [ErrFull] instead of waiting for room.
func (p *Publisher[T]) TryPublishMany(rows []T) (int, error) {
	return p.publishMany(context.Background(), rows, false)
}

// Flush waits until every row that this publisher has published is confirmed, or returns the reason why one is
// not.
func (p *Publisher[T]) Flush(ctx context.Context) error { return p.handle.Flush(ctx) }

// Close passes the publisher's buffered rows on to the egresses, and does not wait for them to be written.
// Closing the pipeline also takes those rows.
func (p *Publisher[T]) Close() error { return p.handle.Close() }

func (p *Publisher[T]) publishOne(ctx context.Context, row *T, waits bool) error {
	if err := p.handle.lock(ctx, waits); err != nil {
		return err
	}
	defer func() {
		clear(p.one[:])
		p.packer.Release()
		p.handle.unlock()
	}()
	p.one[0] = *row
	if err := p.packer.PackOne(unsafe.Pointer(&p.one)); err != nil {
		return packError(err)
	}
	if outcome := p.handle.send(p.layout, p.packer, 1, waits); outcome.error != nil {
		return interruptedBy(ctx, takeError(outcome.error))
	}
	return nil
}

func (p *Publisher[T]) publishMany(ctx context.Context, rows []T, waits bool) (int, error) {
	if err := p.handle.lock(ctx, waits); err != nil {
		return 0, err
	}
	defer p.handle.unlock()
	first := unsafe.SliceData(rows)
	return p.handle.publish(ctx, p.layout, p.packer, unsafe.Pointer(first), unsafe.Sizeof(*first), len(rows), waits)
}

func (p *publisher) publish(ctx context.Context, row *declaredLayout, packer *layout.Packer, first unsafe.Pointer, size uintptr, count int, waits bool) (int, error) {
	defer packer.Release()
	for done := 0; done < count; {
		packed, err := packer.Pack(unsafe.Add(first, uintptr(done)*size), size, count-done)
		if err != nil {
			return done, afterRows(done, packError(err))
		}
		if outcome := p.send(row, packer, packed, waits); outcome.error != nil {
			return done + int(outcome.accepted), interruptedBy(ctx, afterRows(done, takeError(outcome.error)))
		}
		done += packed
	}
	return count, nil
}

// send publishes the rows that the packer holds.
func (p *publisher) send(row *declaredLayout, packer *layout.Packer, count int, waits bool) C.bridge_outcome {
	outcome := C.bridge_publish(C.uintptr_t(uintptr(unsafe.Pointer(p.ptr))), C.uintptr_t(uintptr(unsafe.Pointer(row.ptr))),
		cBytes(packer.Rows), C.size_t(row.Stride), C.size_t(count), cBytes(packer.Arena), C.size_t(len(packer.Arena)), C.bool(waits))
	runtime.KeepAlive(row)
	return outcome
}

func (p *publisher) Flush(ctx context.Context) error {
	return interruptedBy(ctx, p.do(ctx, func(e errorOut) { C.millpond_publisher_flush(p.ptr, e) }))
}

func (p *publisher) Close() error { return p.close() }

func (p *Publisher[T]) untyped() *publisher { return p.handle }
