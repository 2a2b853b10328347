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

// A Sink is where an egress's flushes go. Its methods are called one at a time, on the egress's
// thread. Their context ends once the pipeline is closed or cancelled, which frees a sink that is stuck.
//
// An error that wraps [ErrTransient] has the same call made again after a pause. Any other error, or
// a panic, ends the egress.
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
	// Poll is called after each Write and Sync, and once more after again if that is above 0.
	Poll(ctx context.Context) (again time.Duration, err error)
}

// A Reason says why a batch ended.
type Reason string

// The reasons. More may be added.
const (
	ReasonSize     Reason = "size"     // It reached its number of rows.
	ReasonBytes    Reason = "bytes"    // It reached its number of bytes.
	ReasonTimer    Reason = "timer"    // A tick or a timeout took it.
	ReasonConflict Reason = "conflict" // The next rows could not be merged into it.
	ReasonBarrier  Reason = "barrier"  // Somebody waited for it to be confirmed.
	ReasonClose    Reason = "close"    // Its publisher, its source or the pipeline closed.
)

var reasons = map[C.millpond_reason]Reason{
	C.MILLPOND_REASON_SIZE: ReasonSize, C.MILLPOND_REASON_BYTES: ReasonBytes,
	C.MILLPOND_REASON_TIMER: ReasonTimer, C.MILLPOND_REASON_CONFLICT: ReasonConflict,
	C.MILLPOND_REASON_BARRIER: ReasonBarrier, C.MILLPOND_REASON_CLOSE: ReasonClose,
}

// A Flush is what a sink gets in one write: a batch for each table. It is never empty. Its methods
// work until the write returns, and what they return may be kept.
type Flush struct {
	Rows   int           // Of all tables together.
	Tables []string      // Those that have rows in it.
	Reason Reason        // Why it ended.
	At     time.Duration // When it ended: in simulation time if there is any, else since the open.

	handle single[*C.millpond_flush]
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
		return fail(ErrInvalid, "a Flush was used after its write had returned")
	}
	return err
}

// JSONLines gives every row as a line of JSON, in publish order, as the jsonl sink writes them.
func (f *Flush) JSONLines() (lines []byte, err error) {
	err = f.call(func(ptr *C.millpond_flush, e errorOut) {
		var lent C.millpond_slice
		C.millpond_flush_json_lines(ptr, &lent, e)
		lines = bytes.Clone(view(lent))
	})
	return lines, err
}

// Runs names every row once, in publish order.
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
			ticket.handle = newSingle(ticket, taken, freeTicket)
			f.ticket = ticket
		}
	})
	return ticket
}

// A Ticket is the receipt for one flush. The first Confirm or Fail settles it, and later calls do
// nothing. One that is collected unsettled ends its egress.
type Ticket struct {
	handle *single[*C.millpond_ticket]
}

func freeTicket(ptr *C.millpond_ticket) { C.millpond_ticket_free(ptr) }

// Reject marks one row, whose bytes are raw, as one that the sink will never take. At Confirm it goes
// to error_output. Without one, the egress ends.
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

// sinkContext is a sink's way to its egress. It is freed when no context holds it any more.
type sinkContext struct{ ptr *C.millpond_sink_context }

type sinkContextKey struct{}

func useSinkContext(ctx context.Context, f func(*C.millpond_sink_context)) {
	if sink, ok := ctx.Value(sinkContextKey{}).(*sinkContext); ok {
		f(sink.ptr)
		runtime.KeepAlive(sink)
	}
}

// NoteProgress says that a sink's long call, or its work on a ticket, is getting somewhere. A sink that says
// so at least once in each drain_stall_seconds does not count as stalled. ctx is one that the sink was
// given, or is derived from it; with any other this does nothing. Any goroutine may call it.
func NoteProgress(ctx context.Context) {
	useSinkContext(ctx, func(ptr *C.millpond_sink_context) { C.millpond_sink_context_note_progress(ptr) })
}

// CountWritten adds to the Bytes and Files of the sink's egress in the stats. ctx is as for [NoteProgress].
func CountWritten(ctx context.Context, bytes, files uint64) {
	useSinkContext(ctx, func(ptr *C.millpond_sink_context) {
		C.millpond_sink_context_count_written(ptr, C.uint64_t(bytes), C.uint64_t(files))
	})
}

// Log sends a sink's message to the pipeline's logger, after the egress's name. A level from
// [slog.LevelWarn] up is a warning, and any other is information. ctx is as for [NoteProgress].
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
	*hosted
	own context.Context // That of the pipeline, with a sinkContext. It is made at the first call.
}

func (s *hostSink) run(f func(context.Context) error) *C.millpond_error {
	if s.own == nil {
		sink := &sinkContext{C.millpond_sink_context_current()}
		runtime.AddCleanup(sink, func(ptr *C.millpond_sink_context) { C.millpond_sink_context_free(ptr) }, sink.ptr)
		s.own = context.WithValue(s.ctx, sinkContextKey{}, sink)
	}
	err := callHost(s.logger, "a sink", func() error { return f(s.own) })
	if err == nil {
		return nil
	}
	return giveError(err, sinkStatus(err))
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
	sink := behind[*hostSink](handle)
	failed := sink.run(func(ctx context.Context) error { return sink.Write(ctx, flush) })
	flush.handle.take()
	if failed != nil {
		// A retry brings a new ticket. The library forgives the old one only if it is freed by now.
		if ticket, ok := flush.ticket.take(); ok {
			freeTicket(ticket)
		}
	}
	return failed
}

//export goMillpondPoll
func goMillpondPoll(handle C.uintptr_t, againNs *C.int64_t) *C.millpond_error {
	sink := behind[*hostSink](handle)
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
	sink := behind[*hostSink](handle)
	return sink.run(func(ctx context.Context) error { return sink.Sink.(Syncer).Sync(ctx) })
}

//export goMillpondClose
func goMillpondClose(handle C.uintptr_t) *C.millpond_error {
	sink := behind[*hostSink](handle)
	if closer, ok := sink.Sink.(io.Closer); ok {
		return sink.run(func(context.Context) error { return closer.Close() })
	}
	return nil
}
