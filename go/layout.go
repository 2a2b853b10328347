package millpond

// #include "bridge.h"
import "C"

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"unsafe"

	"millpond/internal/layout"
)

// Null is a field that may be null. Unlike a pointer, it needs no allocation. The Null types of database/sql
// work in the same way.
type Null[T any] struct {
	V     T
	Valid bool
}

// Some is a [Null] that has a value.
func Some[T any](value T) Null[T] { return Null[T]{value, true} }

// An int is packed as an int64, so this does not compile on a 32-bit machine.
const _ = unsafe.Sizeof(0) - 8

var fieldTypes = [...]C.millpond_type{
	layout.Bool: C.MILLPOND_TYPE_BOOL, layout.Float32: C.MILLPOND_TYPE_F32, layout.Float64: C.MILLPOND_TYPE_F64,
	layout.Int8: C.MILLPOND_TYPE_I8, layout.Int16: C.MILLPOND_TYPE_I16,
	layout.Int32: C.MILLPOND_TYPE_I32, layout.Int64: C.MILLPOND_TYPE_I64,
	layout.Uint8: C.MILLPOND_TYPE_U8, layout.Uint16: C.MILLPOND_TYPE_U16,
	layout.Uint32: C.MILLPOND_TYPE_U32, layout.Uint64: C.MILLPOND_TYPE_U64,
	layout.Seconds: C.MILLPOND_TYPE_TIMESTAMP_S, layout.Millis: C.MILLPOND_TYPE_TIMESTAMP_MS,
	layout.Micros: C.MILLPOND_TYPE_TIMESTAMP_US, layout.Nanos: C.MILLPOND_TYPE_TIMESTAMP_NS,
	layout.Text: C.MILLPOND_TYPE_TEXT_ARENA, layout.Bytes: C.MILLPOND_TYPE_BYTES_ARENA,
	layout.JSON: C.MILLPOND_TYPE_JSON_ARENA, layout.ByteArray: C.MILLPOND_TYPE_BYTES_ARRAY,
	layout.DurationSeconds: C.MILLPOND_TYPE_DURATION_S, layout.DurationMillis: C.MILLPOND_TYPE_DURATION_MS,
	layout.DurationMicros: C.MILLPOND_TYPE_DURATION_US, layout.DurationNanos: C.MILLPOND_TYPE_DURATION_NS,
	layout.Date: C.MILLPOND_TYPE_DATE, layout.Decimal: C.MILLPOND_TYPE_DECIMAL, layout.UUID: C.MILLPOND_TYPE_UUID,
	layout.Struct: C.MILLPOND_TYPE_STRUCT, layout.Array: C.MILLPOND_TYPE_LIST_ARRAY,
	layout.List: C.MILLPOND_TYPE_LIST_ARENA, layout.Map: C.MILLPOND_TYPE_MAP_ARENA,
}

// declaredLayout is a struct type that has been declared to the library. Keep it alive while a call uses ptr.
type declaredLayout struct {
	*layout.Plan
	ptr *C.millpond_layout
}

type layoutKey struct {
	row   reflect.Type
	table string
}

// describe converts a plan's fields to their C form, in memory that C may read until pinner is unpinned.
func describe(plan *layout.Plan, pinner *runtime.Pinner) (*C.millpond_field, error) {
	fields := make([]C.millpond_field, len(plan.Fields))
	pinner.Pin(&fields[0])
	for i, field := range plan.Fields {
		err := noNUL(ErrInvalid, field.Name)
		to := &fields[i]
		*to = C.millpond_field{
			struct_size: C.sizeof_millpond_field, name: cString(field.Name), kind: fieldTypes[field.Kind],
			offset: C.size_t(field.Offset), size: C.size_t(field.Size), flag_offset: C.size_t(field.Valid),
			precision: C.uint16_t(field.Precision), scale: C.uint16_t(field.Scale),
		}
		pinner.Pin(to.name)
		if field.Nullable {
			to.nulls = C.MILLPOND_NULLS_VALID_FLAG
		}
		if inner := field.Inner; inner != nil && err == nil {
			to.child_count, to.child_size = C.size_t(len(inner.Fields)), C.size_t(inner.Stride)
			to.children, err = describe(inner, pinner)
		}
		if err != nil {
			return nil, err
		}
	}
	return &fields[0], nil
}

// declare describes a struct type, and passes the description to create, which makes the C call.
func declare(row reflect.Type, create func(fields *C.millpond_field, count, size C.size_t, out **C.millpond_layout) error) (*declaredLayout, error) {
	plan, err := layout.Of(row)
	if err != nil {
		return nil, packError(err)
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	fields, err := describe(plan, &pinner)
	if err != nil {
		return nil, err
	}
	var ptr *C.millpond_layout
	if err := create(fields, C.size_t(len(plan.Fields)), C.size_t(plan.Stride), &ptr); err != nil {
		return nil, err
	}
	d := &declaredLayout{plan, ptr}
	runtime.AddCleanup(d, func(struct{}) { C.millpond_layout_free(ptr) }, struct{}{})
	return d, nil
}

// layout declares a row type, and caches the result so that short-lived publishers do not use up max_layouts.
func (p *Pipeline) layout(row reflect.Type, table string) (*declaredLayout, error) {
	key := layoutKey{row, table}
	if known, ok := p.layouts.Load(key); ok {
		return known.(*declaredLayout), nil
	}
	if err := noNUL(ErrInvalid, table); err != nil {
		return nil, err
	}
	d, err := declare(row, func(fields *C.millpond_field, count, size C.size_t, out **C.millpond_layout) error {
		return p.call(func(ptr *C.millpond_pipeline, e errorOut) {
			C.millpond_layout_new(ptr, cString(table), fields, count, size, out, e)
		})
	})
	if err == nil {
		p.layouts.Store(key, d)
	}
	return d, err
}

func packError(err error) error {
	status := ErrInvalid
	if errors.Is(err, layout.ErrTooLarge) || errors.Is(err, layout.ErrTooDeep) {
		status = ErrLimit
	}
	return withCause(newError(status, "%v", err), err)
}

// afterRows says in an error how many rows came before the part of a long slice in which the error happened.
func afterRows(earlier int, err error) error {
	if f, ok := err.(*Error); ok && earlier > 0 {
		f.message = fmt.Sprintf("after the first %d rows: %s", earlier, f.message)
	}
	return err
}
