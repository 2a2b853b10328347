package millpond

// #include "bridge.h"
import "C"

import (
	"log/slog"
	"slices"
	"unsafe"
)

// A Report says what became of the records of a pipeline.
type Report struct {
	Published uint64         // Records whose publish or push succeeded.
	Unrouted  uint64         // Those of them that no egress took.
	Rejected  uint64         // Input that never became a record, and went to error_output.
	Egress    []EgressReport // A line for each egress, and for error_output last.
	Complete  bool           // Every record was delivered, dead-lettered or dropped on purpose, and no sink failed.

	summary, json string
}

// An EgressReport accounts for the records that one egress took:
// Accepted = Delivered + DeadLettered + Dropped + InDoubt + Lost + Retained + Pending.
type EgressReport struct {
	Name          string
	Accepted      uint64 // Counted on the way in.
	Delivered     uint64 // Confirmed by the sink.
	DeadLettered  uint64 // Rejected by the sink, and confirmed by error_output.
	Dropped       uint64 // Left out on purpose.
	InDoubt       uint64 // Given to the sink, and not confirmed.
	Lost          uint64 // Never given to the sink, and never will be.
	Replayed      uint64 // Found in the write-ahead log at open. They are among the accepted.
	Retained      uint64 // Left in the write-ahead log, unconfirmed, for the next run.
	Pending       uint64 // Still to be given to the sink. It is 0 after the close.
	Batches       uint64 // Flushes given to the sink.
	TimerWarnings uint64 // 1 if ticks kept flushing small batches.
	QueuedBatches uint64 // The depth of the queue.
	QueuedBytes   uint64 // The bytes in the queue.
	Err           error  // What ended the egress.
}

// String is the report as the library gave it, on one line.
func (r Report) String() string { return r.summary }

// LogValue makes the report one line in every slog handler.
func (r Report) LogValue() slog.Value { return slog.StringValue(r.summary) }

// MarshalJSON is the report as the library gave it, in the form of the command's --report.
func (r Report) MarshalJSON() ([]byte, error) {
	if r.json == "" {
		return []byte("null"), nil
	}
	return []byte(r.json), nil
}

func (r Report) clone() Report {
	r.Egress = slices.Clone(r.Egress)
	return r
}

func takeReport(from *C.millpond_report) Report {
	if from == nil {
		return Report{}
	}
	defer C.millpond_report_free(from)
	report := Report{
		Published: uint64(from.published), Unrouted: uint64(from.unrouted), Rejected: uint64(from.rejected),
		Complete: bool(from.complete), summary: C.GoString(from.summary), json: C.GoString(from.json),
	}
	for i := range int(from.egress_count) {
		line := unsafe.Slice(from.egress, from.egress_count)[i]
		egress := EgressReport{
			Name: C.GoString(line.name), Accepted: uint64(line.accepted), Delivered: uint64(line.delivered),
			DeadLettered: uint64(line.dead_lettered), Dropped: uint64(line.dropped), InDoubt: uint64(line.in_doubt),
			Lost: uint64(line.lost), Pending: uint64(line.pending), Batches: uint64(line.batches),
			Replayed: uint64(line.replayed), Retained: uint64(line.retained),
			TimerWarnings: uint64(line.timer_warnings), QueuedBatches: uint64(line.queued_batches),
			QueuedBytes: uint64(line.queued_bytes),
		}
		if line.failure != nil {
			egress.Err = readError(line.failure)
		}
		report.Egress = append(report.Egress, egress)
	}
	return report
}
