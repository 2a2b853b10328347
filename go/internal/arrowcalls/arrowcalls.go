// Package arrowcalls lets millarrow call the parts of millpond that use the Arrow C Data Interface, so that neither
// package has unsafe pointers in its public API. Package millpond sets the variables. An argument of type any
// has the millpond type that it is named after.
package arrowcalls

import (
	"context"
	"log/slog"
	"time"
	"unsafe"
)

// A Batch points to a struct ArrowArray and a struct ArrowSchema. An input is copied, and an output is the
// caller's to release.
type Batch struct{ Array, Schema unsafe.Pointer }

// A Publisher takes deliveries.
type Publisher interface {
	Push(ctx context.Context, table string, batch Batch, ack any, waits bool) error
	Flush(ctx context.Context) error
	Close() error
}

// BatcherSettings has the members of millpond_batcher_settings.
type BatcherSettings struct {
	Count      int
	Timeout    time.Duration
	MaxBytes   int
	OnConflict uint32
	Logger     *slog.Logger
}

// A Batcher counts time from any fixed origin. Pop gives a nil ack if nothing is ready.
type Batcher interface {
	Push(table string, batch Batch, ack any, now time.Duration) (pushed uint32, err error)
	Pop(out Batch) (table, reason string, ack any, err error)
	Deadline() (time.Duration, bool)
	Tick(now time.Duration) error
	Drain() error
	Cancel() error
	Close() error
}

// The functions that package millpond provides.
var (
	NewPublisher func(pipeline any) (Publisher, error)
	Share        func(publisher any) Publisher
	NewBatcher   func(BatcherSettings) (Batcher, error)
	Export       func(flush any, table int, out Batch) error
	Merge        func(first Batch, count int, out Batch) error
)
