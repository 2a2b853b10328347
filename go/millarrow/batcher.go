package millarrow

import (
	"log/slog"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"millpond"
	"millpond/internal/arrowcalls"
)

// OnConflict says what happens when a delivery gives a column a second type.
type OnConflict uint32

const (
	OnConflictFail  OnConflict = iota // The push fails, and the rows that came before are kept.
	OnConflictSplit                   // The batch ends early, and the delivery starts the next.
)

// Pushed says what became of a delivery that a [Batcher] took. More may be added.
type Pushed uint32

const (
	PushedDeferred  Pushed = iota + 1 // The delivery is buffered, and its ack is settled with its batch.
	PushedEmitted                     // The delivery completed a batch, and is part of that batch.
	PushedCommitted                   // The delivery had no rows and nothing was buffered, so its ack is committed.
)

// BatcherSettings say when a [Batcher] ends a batch.
type BatcherSettings struct {
	Count      int           // A batch is emitted once it has this many rows or more. It is required.
	Timeout    time.Duration // The longest that a row waits. It is required, and a negative value means no limit.
	MaxBytes   int           // A batch is also emitted at this size. 0 is 64 MiB.
	OnConflict OnConflict    // The default is [OnConflictFail].
	Logger     *slog.Logger  // The default is [slog.Default].
}

// A Batcher collects deliveries, and merges them into larger ones. It has no goroutine and no clock: time is
// an argument. After each Push, Tick and Drain, call Pop until it gives nil.
type Batcher struct {
	handle arrowcalls.Batcher

	mu     sync.Mutex
	origin *time.Time
}

// A Delivery is a merged batch, which the caller releases, and an ack that settles all that went into it.
type Delivery struct {
	Table  string
	Batch  arrow.RecordBatch
	Ack    *millpond.Ack
	Reason millpond.Reason
}

// NewBatcher makes an empty Batcher.
func NewBatcher(settings BatcherSettings) (*Batcher, error) {
	handle, err := arrowcalls.NewBatcher(arrowcalls.BatcherSettings{
		Count: settings.Count, Timeout: settings.Timeout, MaxBytes: settings.MaxBytes,
		OnConflict: uint32(settings.OnConflict), Logger: settings.Logger,
	})
	if err != nil {
		return nil, err
	}
	return &Batcher{handle: handle}, nil
}

// since returns the time from the first time that the Batcher was given to now.
func (b *Batcher) since(now time.Time) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.origin == nil {
		b.origin = &now
	}
	return max(0, now.Sub(*b.origin))
}

// Push adds a delivery, which is never split. The ack is as in [Publisher.Push]. After [millpond.ErrConflict],
// the earlier rows are still buffered.
func (b *Batcher) Push(now time.Time, table string, batch arrow.RecordBatch, ack *millpond.Ack) (Pushed, error) {
	var pushed uint32
	err := exportBatches([]arrow.RecordBatch{batch}, func(lent arrowcalls.Batch) (err error) {
		pushed, err = b.handle.Push(table, lent, ack, b.since(now))
		return err
	})
	return Pushed(pushed), err
}

// Pop takes the oldest batch that has ended, or gives nil if there is none.
func (b *Batcher) Pop() (*Delivery, error) {
	var popped Delivery
	batch, err := importBatch(func(out arrowcalls.Batch) error {
		table, reason, ack, err := b.handle.Pop(out)
		popped.Table, popped.Reason = table, millpond.Reason(reason)
		popped.Ack, _ = ack.(*millpond.Ack)
		return err
	})
	if batch == nil {
		popped.Ack.Abort(err)
		return nil, err
	}
	popped.Batch = batch
	return &popped, nil
}

// Deadline is the time at which to call [Batcher.Tick], or false if there is none.
func (b *Batcher) Deadline() (time.Time, bool) {
	deadline, ok := b.handle.Deadline()
	if !ok {
		return time.Time{}, false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.origin.Add(deadline), true
}

// Tick ends the batch if its deadline has come.
func (b *Batcher) Tick(now time.Time) error { return b.handle.Tick(b.since(now)) }

// Drain ends the batch now, if it has rows.
func (b *Batcher) Drain() error { return b.handle.Drain() }

// Cancel aborts every delivery that has not been popped, and warns if there was any.
func (b *Batcher) Cancel() error { return b.handle.Cancel() }

// Close calls Cancel, and frees the Batcher. To keep the buffered rows, first call Drain and Pop.
func (b *Batcher) Close() error { return b.handle.Close() }
