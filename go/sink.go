package millpond

// #include "bridge.h"
import "C"

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"runtime"
	"time"
	"unsafe"
)

// A Sink receives an egress's flushes. Its methods are called one at a time, on the egress's thread. Their
// context ends once the pipeline is closed or cancelled, so that a stuck sink can return.
//
// After an error that wraps [ErrTransient], the same call is made again after a pause. Any other error, or a
// panic, ends the egress.
//
// A Sink may also be a [Syncer], a [Poller] or an [io.Closer]. Close is called once every flush is
// confirmed, unless the egress failed or was cancelled.
type Sink interface {
	// Write takes a flush. Returning nil confirms its rows, unless the sink called [Flush.TakeTicket].
	Write(ctx context.Context, flush *Flush) error
}

// SinkFunc makes a function a [Sink].
type SinkFunc func(ctx context.Context, flush *Flush) error

// Write calls f.
func (f SinkFunc) Write(ctx context.Context, flush *Flush) error { return f(ctx, flush) }

// A Syncer is a [Sink] that keeps tickets.
type Syncer interface {
	// Sync settles every ticket that the sink holds, now or soon.
	Sync(ctx context.Context) error
}

// A Poller is a [Sink] with timed work.
type Poller interface {
	// Poll is called after each Write and Sync. If again is above 0, Poll is also called after that time.
	Poll(ctx context.Context) (again time.Duration, err error)
}

// A Reason says why a batch ended.
type Reason string

// The reasons. More may be added.
const (
	ReasonSize     Reason = "size"     // The batch reached its limit of rows.
	ReasonBytes    Reason = "bytes"    // The batch reached its limit of bytes.
	ReasonTimer    Reason = "timer"    // A tick or a timeout ended the batch.
	ReasonConflict Reason = "conflict" // The next rows could not be merged into the batch.
	ReasonBarrier  Reason = "barrier"  // A caller waited for the rows to be confirmed.
	ReasonClose    Reason = "close"    // The batch's publisher, its source or the pipeline closed.
)

var reasons = map[C.millpond_reason]Reason{
	C.MILLPOND_REASON_SIZE: ReasonSize, C.MILLPOND_REASON_BYTES: ReasonBytes,
	C.MILLPOND_REASON_TIMER: ReasonTimer, C.MILLPOND_REASON_CONFLICT: ReasonConflict,
	C.MILLPOND_REASON_BARRIER: ReasonBarrier, C.MILLPOND_REASON_CLOSE: ReasonClose,
}

// A Flush is what a sink gets in one write: a batch for each table. It is never empty. Its methods
// work until the write returns, and what they return may be kept.
type Flush struct {
	Rows   int           // The number of rows in all tables together.
	Tables []string      // The tables that have rows in the flush.
	Reason Reason        // Why the batch ended.
	At     time.Duration // When the batch ended: in simulation time if there is any, or else since Open.

	handle ownedHandle[*C.millpond_flush]
	ticket *Ticket
}

// A Run is rows of one table that were published one after another.
type Run struct {
	Table int // An index into [Flush.Tables].
	Start int // The first row, in that table's batch.
	Rows  int
}

func (f *Flush) call(g func(*C.millpond_flush, errorOut)) (err error) {
	if !f.handle.with(func(ptr *C.millpond_flush) { err = call(func(e errorOut) { g(ptr, e) }) }) {
		return newError(ErrInvalid, "a Flush was used after its write had returned")
	}
	return err
}

// JSONLines gives every row as a line of JSON, in publish order, as the jsonl sink writes them.
func (f *Flush) JSONLines() (lines []byte, err error) {
	err = f.call(func(ptr *C.millpond_flush, e errorOut) {
		var lent C.millpond_slice
		C.millpond_flush_json_lines(ptr, &lent, e)
		lines = bytes.Clone(borrowBytes(lent))
	})
	return lines, err
}

// Runs returns the runs of rows, which together cover every row once, in publish order.
func (f *Flush) Runs() (runs []Run) {
	f.handle.with(func(ptr *C.millpond_flush) {
		all := make([]C.millpond_run, C.millpond_flush_runs(ptr, nil, 0))
		C.millpond_flush_runs(ptr, unsafe.SliceData(all), C.size_t(len(all)))
		for _, run := range all {
			runs = append(runs, Run{int(run.table), int(run.start), int(run.rows)})
		}
	})
	return runs
}

// TakeTicket takes the flush's ticket, to reject rows or to confirm them after the write has returned.
// The sink must then settle it, unless the write fails. A second call gives nil.
func (f *Flush) TakeTicket() (ticket *Ticket) {
	f.handle.with(func(ptr *C.millpond_flush) {
		if taken := C.millpond_flush_take_ticket(ptr); taken != nil {
			ticket = new(Ticket)
			ticket.handle = newOwnedHandle(ticket, taken, freeTicket)
			f.ticket = ticket
		}
	})
	return ticket
}

// A Ticket is the receipt for one flush. The first Confirm or Fail settles it, and later calls do nothing. A
// Ticket that is garbage-collected before it is settled ends its egress.
type Ticket struct {
	handle *ownedHandle[*C.millpond_ticket]
}

func freeTicket(ptr *C.millpond_ticket) { C.millpond_ticket_free(ptr) }

// Reject marks one row, whose bytes are raw, as a row that the sink will never take. At Confirm, the row goes
// to error_output. If there is no error_output, the egress ends.
func (t *Ticket) Reject(reason error, raw []byte) {
	t.handle.with(func(ptr *C.millpond_ticket) {
		C.millpond_ticket_reject(ptr, cMessage(reason), unsafe.Pointer(cBytes(bytes.Clone(raw))), C.size_t(len(raw)), nil)
	})
	runtime.KeepAlive(t)
}

// Discard marks this many rows as left out on purpose. They count as dropped.
func (t *Ticket) Discard(rows int) {
	t.handle.with(func(ptr *C.millpond_ticket) { C.millpond_ticket_discard(ptr, C.size_t(max(rows, 0))) })
	runtime.KeepAlive(t)
}

// Confirm says that every row that was not rejected or discarded is safe.
func (t *Ticket) Confirm() {
	if ptr, ok := t.take(); ok {
		C.millpond_ticket_confirm(ptr)
	}
}

// Fail says that the rows will never be confirmed, which ends the egress.
func (t *Ticket) Fail(reason error) {
	if ptr, ok := t.take(); ok {
		C.millpond_ticket_fail(ptr, cMessage(reason))
	}
}

func (t *Ticket) take() (*C.millpond_ticket, bool) {
	if t == nil {
		return nil, false
	}
	defer runtime.KeepAlive(t)
	return t.handle.take()
}

// sinkContext is the handle with which a sink reports to its egress. It is freed when no context holds it.
type sinkContext struct{ ptr *C.millpond_sink_context }

type sinkContextKey struct{}

func useSinkContext(ctx context.Context, f func(*C.millpond_sink_context)) {
	if sink, ok := ctx.Value(sinkContextKey{}).(*sinkContext); ok {
		f(sink.ptr)
		runtime.KeepAlive(sink)
	}
}

// NoteProgress reports that a sink's long call, or its work on a ticket, is making progress. A sink that
// reports this at least once in each drain_stall_seconds does not count as stalled. ctx is a context that the
// sink was given, or is derived from one. With any other context the call does nothing. Any goroutine may call
// it.
func NoteProgress(ctx context.Context) {
	useSinkContext(ctx, func(ptr *C.millpond_sink_context) { C.millpond_sink_context_note_progress(ptr) })
}

// CountWritten adds to the Bytes and Files of the sink's egress in the stats. ctx is as for [NoteProgress].
func CountWritten(ctx context.Context, bytes, files uint64) {
	useSinkContext(ctx, func(ptr *C.millpond_sink_context) {
		C.millpond_sink_context_count_written(ptr, C.uint64_t(bytes), C.uint64_t(files))
	})
}

// Log sends a sink's message to the pipeline's logger, with the egress's name in front. A level from
// [slog.LevelWarn] up is a warning, and any other level is information. ctx is as for [NoteProgress].
func Log(ctx context.Context, level slog.Level, message string) {
	to := C.millpond_level(C.MILLPOND_LEVEL_INFO)
	if level >= slog.LevelWarn {
		to = C.MILLPOND_LEVEL_WARNING
	}
	useSinkContext(ctx, func(ptr *C.millpond_sink_context) { C.millpond_sink_context_log(ptr, to, cMessage(message)) })
}

// hostSink belongs to the thread of the one egress that has the sink.
type hostSink struct {
	Sink
	*callbackEnv
	sinkCtx context.Context // The pipeline's context, with a sinkContext. It is made at the first call.
}

func (s *hostSink) run(f func(context.Context) error) *C.millpond_error {
	if s.sinkCtx == nil {
		sink := &sinkContext{C.millpond_sink_context_current()}
		runtime.AddCleanup(sink, func(ptr *C.millpond_sink_context) { C.millpond_sink_context_free(ptr) }, sink.ptr)
		s.sinkCtx = context.WithValue(s.ctx, sinkContextKey{}, sink)
	}
	err := callHost(s.logger, "a sink", func() error { return f(s.sinkCtx) })
	if err == nil {
		return nil
	}
	return toCError(err, sinkStatus(err))
}

//export goMillpondWrite
func goMillpondWrite(handle C.uintptr_t, ptr *C.millpond_flush) *C.millpond_error {
	flush := &Flush{
		Rows:   int(C.millpond_flush_rows(ptr)),
		Reason: reasons[C.millpond_flush_reason(ptr)],
		At:     duration(C.millpond_flush_at(ptr)),
	}
	for i := range C.millpond_flush_table_count(ptr) {
		flush.Tables = append(flush.Tables, C.GoString(C.millpond_flush_table_name(ptr, i)))
	}
	flush.handle.ptr = ptr
	sink := handleValue[*hostSink](handle)
	failed := sink.run(func(ctx context.Context) error { return sink.Write(ctx, flush) })
	flush.handle.take()
	if failed != nil {
		// A retry brings a new ticket. The old ticket ends the egress unless it is freed before the write returns.
		if ticket, ok := flush.ticket.take(); ok {
			freeTicket(ticket)
		}
	}
	return failed
}

//export goMillpondPoll
func goMillpondPoll(handle C.uintptr_t, againNs *C.int64_t) *C.millpond_error {
	sink := handleValue[*hostSink](handle)
	return sink.run(func(ctx context.Context) error {
		again, err := sink.Sink.(Poller).Poll(ctx)
		if again > 0 {
			*againNs = C.int64_t(again)
		}
		return err
	})
}

//export goMillpondSync
func goMillpondSync(handle C.uintptr_t) *C.millpond_error {
	sink := handleValue[*hostSink](handle)
	return sink.run(func(ctx context.Context) error { return sink.Sink.(Syncer).Sync(ctx) })
}

//export goMillpondClose
func goMillpondClose(handle C.uintptr_t) *C.millpond_error {
	sink := handleValue[*hostSink](handle)
	if closer, ok := sink.Sink.(io.Closer); ok {
		return sink.run(func(context.Context) error { return closer.Close() })
	}
	return nil
}
