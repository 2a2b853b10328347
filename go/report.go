package millpond

// #include "bridge.h"
import "C"

import (
	"log/slog"
	"slices"
	"time"
	"unsafe"
)

// A Report says what became of the records of a pipeline.
type Report struct {
	Published uint64         // Records whose publish or push succeeded.
	Unrouted  uint64         // Published records that no egress took.
	Rejected  uint64         // Input that never became a record, and went to error_output.
	Egress    []EgressReport // A report for each egress. That of error_output comes last.
	Complete  bool           // Every record was delivered, dead-lettered or dropped on purpose, and no sink or log failed.

	Expired     uint64 // Kafka messages that retention removed before they were read.
	Rescued     uint64 // Rows that have a value in the column _rescued.
	Repaired    uint64 // Rows in which half a surrogate pair became U+FFFD.
	LogBytes    uint64 // The size of the write-ahead log, or of the fullest one if streams have several.
	LogMaxBytes uint64 // The size of that log at which a publish waits.
	KafkaLag    uint64 // The lag of all the Kafka partitions that streams are reading.

	summary, json, prometheus string
}

// An EgressState says whether the sink of an egress works.
type EgressState string

// The states of an egress.
const (
	Healthy  EgressState = "healthy"  // The sink's last call succeeded.
	Retrying EgressState = "retrying" // The sink's last call gave a transient error, or has lasted for drain_stall_seconds.
	Failed   EgressState = "failed"   // The sink has failed permanently. A best-effort egress keeps trying to open it again.
)

var egressStates = map[C.millpond_egress_state]EgressState{
	C.MILLPOND_EGRESS_HEALTHY: Healthy, C.MILLPOND_EGRESS_RETRYING: Retrying, C.MILLPOND_EGRESS_FAILED: Failed,
}

// An EgressReport accounts for the records that one egress took:
// Accepted = Delivered + DeadLettered + Dropped + Skipped + InDoubt + Lost + Retained + Pending.
type EgressReport struct {
	Name          string
	Accepted      uint64 // Accepted by the egress.
	Delivered     uint64 // Confirmed by the sink.
	DeadLettered  uint64 // Rejected by the sink, and confirmed by error_output.
	Dropped       uint64 // Left out on purpose.
	InDoubt       uint64 // Given to the sink, and not confirmed.
	Lost          uint64 // Never given to the sink, and never will be.
	Replayed      uint64 // Found in the write-ahead log at open. These also count as accepted.
	Retained      uint64 // Left in the write-ahead log, unconfirmed, for the next run.
	Pending       uint64 // Still on their way. It is 0 after the close.
	Batches       uint64 // Flushes given to the sink.
	TimerWarnings uint64 // 1 if a simulation's ticks kept flushing small batches.
	QueuedBatches uint64 // The depth of the queue.
	QueuedBytes   uint64 // The bytes in the queue.
	Err           error  // What ended the egress.

	Skipped           uint64        // Left out because the Delta table already had them.
	BestEffort        bool          // Whether the egress has required: false.
	State             EgressState   // Whether its sink works.
	LastError         string        // The latest error that did not end the egress. It stays when the sink works again.
	OldestUnconfirmed time.Duration // How long the oldest record that is not confirmed has waited.
	Bytes             uint64        // The bytes that the sink has written.
	Files             uint64        // The files that the sink has finished.
	Retries           uint64        // How often a call of the sink had to be repeated, or the sink was opened again.
}

// String is the report as the library gave it, on one line.
func (r Report) String() string { return r.summary }

// Prometheus is the report's figures in Prometheus's text format, version 0.0.4.
func (r Report) Prometheus() string { return r.prometheus }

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
		Expired: uint64(from.expired), Rescued: uint64(from.rescued), Repaired: uint64(from.repaired),
		LogBytes: uint64(from.log_bytes), LogMaxBytes: uint64(from.log_max_bytes), KafkaLag: uint64(from.kafka_lag),
		prometheus: C.GoString(from.prometheus),
	}
	for i := range int(from.egress_count) {
		line := unsafe.Slice(from.egress, from.egress_count)[i]
		egress := EgressReport{
			Name: C.GoString(line.name), Accepted: uint64(line.accepted), Delivered: uint64(line.delivered),
			DeadLettered: uint64(line.dead_lettered), Dropped: uint64(line.dropped), InDoubt: uint64(line.in_doubt),
			Lost: uint64(line.lost), Pending: uint64(line.pending), Batches: uint64(line.batches),
			Replayed: uint64(line.replayed), Retained: uint64(line.retained),
			TimerWarnings: uint64(line.timer_warnings), QueuedBatches: uint64(line.queued_batches),
			QueuedBytes: uint64(line.queued_bytes), Skipped: uint64(line.skipped),
			BestEffort: bool(line.best_effort), State: egressStates[line.state], LastError: C.GoString(line.last_error),
			OldestUnconfirmed: time.Duration(line.oldest_unconfirmed_ns), Bytes: uint64(line.bytes),
			Files: uint64(line.files), Retries: uint64(line.retries),
		}
		if line.failure != nil {
			egress.Err = readError(line.failure)
		}
		report.Egress = append(report.Egress, egress)
	}
	return report
}
