package millpond

// #include "bridge.h"
import "C"

import (
	"bytes"
	"log/slog"
	"math"
	"time"
)

// A Predicate says whether an egress takes a record. It runs inside the call that publishes, so on
// several goroutines at once if there are several publishers. If it panics, that call fails with
// [ErrPanic]. An expression in [Egress.When] is much faster.
type Predicate func(*Record) bool

// A Router gives a record's folder under its sink's path, or false to have the record counted as
// dropped. It runs on the egress's thread, and a panic ends the egress.
type Router func(*Record) (folder string, ok bool)

// A Record is what a [Predicate] or a [Router] is given. Only the goroutine that runs the function may use it,
// and it is empty once the function has returned.
type Record struct {
	ptr *C.millpond_record
}

// Other is the value that [Record.Get] returns for a list, a struct, or another type that it cannot convert.
type Other struct{}

// Table is the name of the record's table.
func (r *Record) Table() string {
	if r.ptr == nil {
		return ""
	}
	return string(borrowBytes(C.millpond_record_table(r.ptr)))
}

func (r *Record) get(path string) (value C.millpond_value) {
	if r.ptr == nil || noNUL(ErrInvalid, path) != nil {
		return value
	}
	return C.millpond_record_get(r.ptr, cString(path))
}

// Get gives a field, or a dotted path into structs and JSON such as "value.temp". The value is nil if it
// is null or missing, or else a bool, an int64, a uint64 if no int64 holds it, a float64, a string, a
// []byte, a [time.Time] with its column's offset from UTC, or [Other].
func (r *Record) Get(path string) any {
	switch value := r.get(path); value.kind {
	case C.MILLPOND_VALUE_NULL:
		return nil
	case C.MILLPOND_VALUE_BOOL:
		return value.integer != 0
	case C.MILLPOND_VALUE_INTEGER:
		return int64(value.integer)
	case C.MILLPOND_VALUE_UNSIGNED:
		return uint64(value.integer)
	case C.MILLPOND_VALUE_NUMBER:
		return float64(value.number)
	case C.MILLPOND_VALUE_TEXT:
		return string(borrowBytes(value.bytes))
	case C.MILLPOND_VALUE_BYTES:
		return bytes.Clone(borrowBytes(value.bytes))
	case C.MILLPOND_VALUE_TIMESTAMP:
		zone := time.UTC
		if value.utc_offset != 0 {
			zone = time.FixedZone("", int(value.utc_offset))
		}
		if value.integer == math.MaxInt64 || value.integer == math.MinInt64 {
			seconds, fraction := math.Modf(float64(value.number))
			return time.Unix(int64(seconds), int64(fraction*1e9)).In(zone)
		}
		return time.Unix(0, int64(value.integer)).In(zone)
	default:
		return Other{}
	}
}

// Number gives a field that is any kind of number as a float64, or else false.
func (r *Record) Number(path string) (float64, bool) {
	switch value := r.get(path); value.kind {
	case C.MILLPOND_VALUE_INTEGER, C.MILLPOND_VALUE_UNSIGNED, C.MILLPOND_VALUE_NUMBER:
		return float64(value.number), true
	default:
		return 0, false
	}
}

func callWithRecord(ptr *C.millpond_record, logger *slog.Logger, what string, f func(*Record)) {
	record := &Record{ptr}
	err := callHost(logger, what, func() error { f(record); return nil })
	record.ptr = nil
	if err != nil {
		C.millpond_record_fail(ptr, cMessage(err))
	}
}

type hostPredicate struct {
	accepts Predicate
	logger  *slog.Logger
}

//export goMillpondAccepts
func goMillpondAccepts(handle C.uintptr_t, ptr *C.millpond_record) (accepted C.bool) {
	host := handleValue[hostPredicate](handle)
	callWithRecord(ptr, host.logger, "a predicate", func(r *Record) { accepted = C.bool(host.accepts(r)) })
	return accepted
}

type hostRouter struct {
	route  Router
	logger *slog.Logger
}

//export goMillpondRoute
func goMillpondRoute(handle C.uintptr_t, ptr *C.millpond_record) {
	host := handleValue[hostRouter](handle)
	callWithRecord(ptr, host.logger, "a router", func(r *Record) {
		if folder, ok := host.route(r); ok {
			C.millpond_record_set_path(ptr, cChars(folder), C.size_t(len(folder)))
		}
	})
}
