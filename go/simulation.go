package millpond

// #include "bridge.h"
import "C"

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"millpond/internal/layout"
)

// A Simulation publishes events and telemetry, each stamped with the time of a clock that you advance. Its
// calls wait and fail as those of a [Publisher] do.
type Simulation struct {
	*handleLock
	pipeline *Pipeline
	ptr      *C.millpond_simulation
	now      atomic.Int64
}

// NewSimulation starts the pipeline's one simulation, at time 0. The configuration needs the key simulation.
func NewSimulation(pipeline *Pipeline) (*Simulation, error) {
	var ptr *C.millpond_simulation
	var interrupter *C.millpond_interrupter
	err := pipeline.call(func(p *C.millpond_pipeline, e errorOut) {
		if C.millpond_simulation_new(p, &ptr, e) == C.MILLPOND_OK {
			C.millpond_simulation_interrupter(ptr, &interrupter, e)
		}
	})
	if err != nil {
		C.millpond_simulation_free(ptr)
		return nil, err
	}
	s := &Simulation{handleLock: newHandleLock(interrupter, func() { C.millpond_simulation_free(ptr) }), pipeline: pipeline, ptr: ptr}
	runtime.AddCleanup(s, (*handleLock).abandon, s.handleLock)
	return s, nil
}

func duration(seconds C.double) time.Duration {
	whole, fraction := math.Modf(float64(seconds))
	return time.Duration(whole)*time.Second + time.Duration(math.Round(fraction*1e9))
}

func (s *Simulation) call(ctx context.Context, f func(errorOut)) error {
	return interruptedBy(ctx, s.do(ctx, f))
}

// recordTime stores the time that a call asked for or, if the call failed, the time that it reached.
func (s *Simulation) recordTime(to time.Duration, ok bool) {
	if !ok {
		to = duration(C.millpond_simulation_now(s.ptr))
	}
	s.now.Store(int64(to))
}

// Now is the simulation's time. It does not wait.
func (s *Simulation) Now() time.Duration { return time.Duration(s.now.Load()) }

// AdvanceTo moves the clock forward. On the way it fires each tick, and sleeps to keep the pace. After a
// failure the clock stays at the time that it had reached, and the call can be made again.
func (s *Simulation) AdvanceTo(ctx context.Context, t time.Duration) error {
	return s.call(ctx, func(e errorOut) {
		s.recordTime(t, C.millpond_simulation_advance_to(s.ptr, C.double(t.Seconds()), e) == C.MILLPOND_OK)
	})
}

// PublishEvent publishes an event at the current time. A bool, an integer, a float or a string keeps its type, and any
// other value is what [json.Marshal] makes of it. For structs, [NewEventLayout] is much faster.
func (s *Simulation) PublishEvent(ctx context.Context, key string, value any) error {
	return s.publish(ctx, C.MILLPOND_EVENT, key, value)
}

// PublishTelemetry publishes telemetry at the current time. The value is as in [Simulation.PublishEvent].
func (s *Simulation) PublishTelemetry(ctx context.Context, pathID string, value any) error {
	return s.publish(ctx, C.MILLPOND_TELEMETRY, pathID, value)
}

func (s *Simulation) publish(ctx context.Context, stream C.millpond_stream_type, key string, value any) error {
	name, length := cChars(key), C.size_t(len(key))
	var publish func(errorOut)
	integer := func(n int64) {
		publish = func(e errorOut) { C.millpond_simulation_publish_integer(s.ptr, stream, name, length, C.int64_t(n), e) }
	}
	switch v := value.(type) {
	case bool:
		publish = func(e errorOut) { C.millpond_simulation_publish_bool(s.ptr, stream, name, length, C.bool(v), e) }
	case int, int8, int16, int32, int64:
		integer(reflect.ValueOf(v).Int())
	case uint, uint8, uint16, uint32, uint64:
		n := reflect.ValueOf(v).Uint()
		if n > math.MaxInt64 {
			return newError(ErrInvalid, "the value %d of %q does not fit 64 signed bits; publish it as a json.Number", n, key)
		}
		integer(int64(n))
	case float32, float64:
		number := C.double(reflect.ValueOf(v).Float())
		publish = func(e errorOut) { C.millpond_simulation_publish_number(s.ptr, stream, name, length, number, e) }
	case string:
		publish = func(e errorOut) {
			C.millpond_simulation_publish_text(s.ptr, stream, name, length, cChars(v), C.size_t(len(v)), e)
		}
	}
	if publish == nil {
		text, err := json.Marshal(value)
		if err != nil {
			return withCause(newError(ErrInvalid, "the value of %q has no JSON form: %v", key, err), err)
		}
		publish = func(e errorOut) {
			C.millpond_simulation_publish_json(s.ptr, stream, name, length, cBytes(text), C.size_t(len(text)), e)
		}
	}
	return s.call(ctx, publish)
}

// SetTask sets the fields task and instance of all later events, until the next call. The instance is an int,
// an int64, a string or nil. An empty task and a nil instance are left out, so SetTask(ctx, "", nil) ends a
// task. Telemetry never has these fields.
func (s *Simulation) SetTask(ctx context.Context, task string, instance any) error {
	var name, text *C.char
	var number *C.int64_t
	var length C.size_t
	if task != "" {
		name = cChars(task)
	}
	switch v := instance.(type) {
	case nil:
	case int, int64:
		n := C.int64_t(reflect.ValueOf(v).Int())
		number = &n
	case string:
		text, length = cChars(v), C.size_t(len(v))
	default:
		return newError(ErrInvalid, "the instance of task %q is a %T, and not an int, an int64 or a string", task, instance)
	}
	return s.call(ctx, func(e errorOut) {
		C.millpond_simulation_set_task(s.ptr, name, C.size_t(len(task)), number, text, length, e)
	})
}

// PublishLabel publishes a label at the current time, which only an egress with "when: labels" gets. The label
// records that the setting at path has changed from before to after, and label says why. An empty path means no
// path. The three values are encoded with [json.Marshal].
func (s *Simulation) PublishLabel(ctx context.Context, label any, path string, before, after any) error {
	if err := noNUL(ErrInvalid, path); err != nil {
		return err
	}
	var texts [3]*C.char
	for i, value := range []any{label, before, after} {
		text, err := json.Marshal(value)
		if err != nil {
			return withCause(newError(ErrInvalid, "a value of the label has no JSON form: %v", err), err)
		}
		texts[i] = cString(string(text))
	}
	var setting *C.char
	if path != "" {
		setting = cString(path)
	}
	return s.call(ctx, func(e errorOut) {
		C.millpond_simulation_publish_label(s.ptr, texts[0], setting, texts[1], texts[2], e)
	})
}

// Flush waits until every record of the simulation is confirmed, or returns the reason why one is not.
func (s *Simulation) Flush(ctx context.Context) error {
	return s.call(ctx, func(e errorOut) { C.millpond_simulation_flush(s.ptr, e) })
}

// Close passes the simulation's buffered records on to the egresses, and does not wait for them to be written.
func (s *Simulation) Close() error { return s.close() }

// A SimulationLayout publishes a simulation's records whose values are structs of type T, with fields as in a [Publisher].
type SimulationLayout[T any] struct {
	untypedLayout
	one [1]Stamped[T]
}

// Stamped is a value with its time, and its key or path ID.
type Stamped[T any] struct {
	At    time.Duration
	Key   string
	Value T
}

// NewEventLayout declares T as a value of events.
func NewEventLayout[T any](s *Simulation) (*SimulationLayout[T], error) {
	return newLayout[T](s, C.MILLPOND_EVENT)
}

// NewTelemetryLayout declares T as a value of telemetry.
func NewTelemetryLayout[T any](s *Simulation) (*SimulationLayout[T], error) {
	return newLayout[T](s, C.MILLPOND_TELEMETRY)
}

func newLayout[T any](s *Simulation, stream C.millpond_stream_type) (*SimulationLayout[T], error) {
	row, err := declare(reflect.TypeFor[T](), func(fields *C.millpond_field, count, size C.size_t, out **C.millpond_layout) error {
		return s.call(context.Background(), func(e errorOut) {
			C.millpond_simulation_layout(s.ptr, stream, fields, count, size, out, e)
		})
	})
	if err != nil {
		return nil, err
	}
	return &SimulationLayout[T]{untypedLayout: untypedLayout{simulation: s, layout: row, packer: layout.NewPacker(row.Plan)}}, nil
}

// Publish publishes one value at the current time.
func (l *SimulationLayout[T]) Publish(ctx context.Context, key string, value T) error {
	if err := l.simulation.lock(ctx, true); err != nil {
		return err
	}
	defer l.simulation.unlock()
	l.one[0] = Stamped[T]{l.simulation.Now(), key, value}
	_, err := l.publish(ctx, l.one[:])
	clear(l.one[:])
	return err
}

// PublishMany advances to each record's time and publishes it, up to the first that fails, and returns how
// many it took. It calls into C as [Publisher.PublishMany] does.
func (l *SimulationLayout[T]) PublishMany(ctx context.Context, records []Stamped[T]) (int, error) {
	if err := l.simulation.lock(ctx, true); err != nil {
		return 0, err
	}
	defer l.simulation.unlock()
	return l.publish(ctx, records)
}

func (l *SimulationLayout[T]) publish(ctx context.Context, records []Stamped[T]) (int, error) {
	defer l.packer.Release()
	for done := 0; done < len(records); {
		part := records[done:]
		packed, err := l.packer.Pack(unsafe.Pointer(&part[0].Value), unsafe.Sizeof(part[0]), len(part))
		l.stamps = l.stamps[:0]
		for i := 0; i < packed && err == nil; i++ {
			err = l.stamp(part[i].At, part[i].Key)
		}
		if len(l.stamps) == 0 {
			return done, afterRows(done, packError(err))
		}
		accepted, err := l.send(part[len(l.stamps)-1].At)
		if err != nil {
			return done + accepted, interruptedBy(ctx, afterRows(done, err))
		}
		done += accepted
	}
	return len(records), nil
}

// untypedLayout is the part of a SimulationLayout that does not depend on its type parameter.
type untypedLayout struct {
	simulation *Simulation
	layout     *declaredLayout
	packer     *layout.Packer
	stamps     []C.millpond_stamp
}

func (s *untypedLayout) stamp(at time.Duration, key string) error {
	span, err := s.packer.Add(key, len(s.stamps))
	if err != nil {
		return fmt.Errorf("the key %w", err)
	}
	s.stamps = append(s.stamps, C.millpond_stamp{
		at: C.double(at.Seconds()), key: C.millpond_span{offset: C.uint32_t(span.Offset), length: C.uint32_t(span.Length)},
	})
	return nil
}

func (s *untypedLayout) send(last time.Duration) (int, error) {
	outcome := C.bridge_simulate(s.simulation.ptr, s.layout.ptr, &s.stamps[0], cBytes(s.packer.Rows),
		C.size_t(s.layout.Stride), C.size_t(len(s.stamps)), cBytes(s.packer.Arena), C.size_t(len(s.packer.Arena)))
	s.simulation.recordTime(last, outcome.error == nil)
	runtime.KeepAlive(s)
	return int(outcome.accepted), takeError(outcome.error)
}
