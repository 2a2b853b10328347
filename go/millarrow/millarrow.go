// Package millarrow moves arrow-go's record batches into and out of Millpond. It is a module of its own, so
// that programs without it do not depend on arrow-go.
//
// A batch that you pass in is copied before the call returns, and you still have to release it. A batch that
// you get back is not copied, and its memory is freed only when you release it.
package millarrow

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"millpond"
	"millpond/internal/arrowcalls"
)

// Merge merges batches into one. Its columns are the union of their columns by name, and are null where an
// input lacks them. It fails with [millpond.ErrConflict] if a column name has two types.
func Merge(batches ...arrow.RecordBatch) (arrow.RecordBatch, error) {
	return importBatch(func(out arrowcalls.Batch) error {
		return exportBatches(batches, func(first arrowcalls.Batch) error { return arrowcalls.Merge(first, len(batches), out) })
	})
}

// Batch gives the rows of flush.Tables[table], inside a sink's Write. The batch may be kept past the write.
func Batch(flush *millpond.Flush, table int) (arrow.RecordBatch, error) {
	return importBatch(func(out arrowcalls.Batch) error { return arrowcalls.Export(flush, table, out) })
}

// SinkFunc is a [millpond.Sink] that is called for each table of a flush. The batch is released when the
// function returns, so retain it to keep it. A retry starts again at the flush's first table.
type SinkFunc func(ctx context.Context, table string, batch arrow.RecordBatch) error

// Write calls f for each table, up to the first error.
func (f SinkFunc) Write(ctx context.Context, flush *millpond.Flush) error {
	write := func(table int) error {
		batch, err := Batch(flush, table)
		if err != nil {
			return err
		}
		defer batch.Release()
		return f(ctx, flush.Tables[table], batch)
	}
	for table := range flush.Tables {
		if err := write(table); err != nil {
			return err
		}
	}
	return nil
}

// A Publisher pushes deliveries: record batches with their acks. It orders, waits and fails as a
// [millpond.Publisher] does.
type Publisher struct {
	handle arrowcalls.Publisher
}

// NewPublisher makes a publisher of batches of any table.
func NewPublisher(pipeline *millpond.Pipeline) (*Publisher, error) {
	handle, err := arrowcalls.NewPublisher(pipeline)
	if err != nil {
		return nil, err
	}
	return &Publisher{handle}, nil
}

// Share lets p push batches in order with its rows, as [millpond.Share] does for a second struct.
func Share[T any](p *millpond.Publisher[T]) *Publisher { return &Publisher{arrowcalls.Share(p)} }

// Push hands a batch to each egress that wants its rows. Success spends ack, which may be nil, and a failure
// leaves it with the caller.
func (p *Publisher) Push(ctx context.Context, table string, batch arrow.RecordBatch, ack *millpond.Ack) error {
	return exportBatches([]arrow.RecordBatch{batch}, func(lent arrowcalls.Batch) error { return p.handle.Push(ctx, table, lent, ack, true) })
}

// TryPush is like [Publisher.Push], but fails with [millpond.ErrFull] instead of waiting for room.
func (p *Publisher) TryPush(table string, batch arrow.RecordBatch, ack *millpond.Ack) error {
	return exportBatches([]arrow.RecordBatch{batch}, func(lent arrowcalls.Batch) error {
		return p.handle.Push(context.Background(), table, lent, ack, false)
	})
}

// Flush waits until every batch that this publisher has pushed is confirmed, or returns the reason why one is
// not.
func (p *Publisher) Flush(ctx context.Context) error { return p.handle.Flush(ctx) }

// Close passes the publisher's buffered rows on to the egresses, and does not wait for them to be written.
func (p *Publisher) Close() error { return p.handle.Close() }
