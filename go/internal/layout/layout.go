// Package layout turns Go structs into rows that C may read.
//
// cgo forbids passing memory that holds Go pointers, so a slice of structs is packed first. A packed row
// starts as a copy of the struct's bytes, which puts every number in its place at once. Then a step for each
// other field runs down its column: text moves to an arena, a time becomes a count, a pointer is followed.
//
//	struct   | id | string: ptr, len | time.Time: 3 words | *int32 |
//	packed   | id | span,   unused   | count,      unused | unused | int32, valid |
//
// A nested struct, and the item of an array, a slice or a map, has a [Plan] of its own and is packed in the
// same way. The items of slices and maps go to the arena.
package layout

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// A Kind is what a packed field holds.
type Kind int

// The kinds. Text, Bytes, JSON, List and Map are spans of the arena. The timestamps and the durations list
// their units in the same order, which the code relies on.
const (
	Bool Kind = iota
	Int8
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float32
	Float64
	Seconds
	Millis
	Micros
	Nanos
	DurationSeconds
	DurationMillis
	DurationMicros
	DurationNanos
	Date
	Decimal
	UUID
	Text
	Bytes
	JSON
	ByteArray
	Struct
	Array
	List
	Map
)

// MaxDepth is the library's limit on the nesting of structs, lists and maps. It also stops a recursive type.
const MaxDepth = 16

// A Field is one column's place in a packed row.
type Field struct {
	Name     string // Empty for an item, a key or a value.
	Kind     Kind
	Offset   uintptr
	Size     uintptr
	Nullable bool
	Valid    uintptr // If Nullable, the offset of a byte that is 0 for null.

	Precision, Scale uint8 // Of a Decimal.
	Inner            *Plan // The fields of a Struct, the item of an Array or a List, or a Map's key and value.
}

// A Plan says how to pack one type of struct or item.
type Plan struct {
	Fields []Field
	Stride uintptr // The size of a packed row.

	size  uintptr
	depth int
	steps []step
}

// Of reads a struct type's fields and tags.
func Of(t reflect.Type) (*Plan, error) {
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("a row must be a struct, and %v is not", t)
	}
	p := newPlan(t, 0)
	if err := p.addFields(t, 0); err != nil {
		return nil, fmt.Errorf("in %v, %w", t, err)
	}
	if len(p.Fields) == 0 {
		return nil, fmt.Errorf("%v has no exported field", t)
	}
	return p, nil
}

func newPlan(t reflect.Type, depth int) *Plan {
	return &Plan{size: t.Size(), Stride: t.Size(), depth: depth}
}

// A fieldError is a fault of the field at path, such as .levels[3].price.
type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string {
	return fmt.Sprintf("field %q %v", strings.TrimPrefix(e.path, "."), e.err)
}

func (e *fieldError) Unwrap() error { return e.err }

// within puts part in front of the path of an error.
func within(part string, err error) error {
	if inner, ok := err.(*fieldError); ok {
		return &fieldError{part + inner.path, inner.err}
	}
	return &fieldError{part, err}
}

func (p *Plan) addFields(t reflect.Type, base uintptr) error {
	for i := range t.NumField() {
		f := t.Field(i)
		tag, tagged := f.Tag.Lookup("millpond")
		if !tagged {
			// Only the name of a json tag is used, since its options belong to encoding/json.
			tag, _, _ = strings.Cut(f.Tag.Get("json"), ",")
		}
		name, option, _ := strings.Cut(tag, ",")
		if name == "" {
			name = f.Name
		}
		var err error
		switch {
		case tag == "-":
		case f.Anonymous && tag == "" && f.Type.Kind() == reflect.Struct && f.Type != timeType && !isNull(f.Type):
			if err := p.addFields(f.Type, base+f.Offset); err != nil {
				return err
			}
		case f.Anonymous && tag == "" && f.Type.Kind() == reflect.Pointer:
			err = fmt.Errorf(`is an embedded pointer; embed the value, give it a name, or tag it "-"`)
		case f.IsExported() && slices.ContainsFunc(p.Fields, func(f Field) bool { return f.Name == name }):
			err = fmt.Errorf("is a second column called %q", name)
		case f.IsExported():
			err = p.addField(name, option, f.Type, base+f.Offset)
		case tagged:
			err = fmt.Errorf("has a tag, and is not exported")
		}
		if err != nil {
			return within("."+f.Name, err)
		}
	}
	return nil
}

// isNull recognises millpond.Null and the Null types of database/sql by their shape.
func isNull(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() == 2 && strings.HasPrefix(t.Name(), "Null") &&
		t.Field(1).Name == "Valid" && t.Field(1).Type.Kind() == reflect.Bool
}

// extend adds room at the end of the packed row.
func (p *Plan) extend(size uintptr) uintptr {
	at := (p.Stride + 7) &^ 7
	p.Stride = at + (size+7)&^7
	return at
}

func (p *Plan) addField(name, option string, t reflect.Type, offset uintptr) error {
	s := step{Field: Field{Name: name, Offset: offset}, from: offset}
	if isNull(t) {
		s.Nullable, s.Valid, s.flagged = true, offset+t.Field(1).Offset, true
		t = t.Field(0).Type
	} else if t.Kind() == reflect.Pointer {
		s.pointer, t = true, t.Elem()
	}
	if err := s.classify(t, option, p.depth); err != nil {
		return err
	}
	if !s.flagged && (s.pointer || s.Kind == JSON) {
		s.Offset = p.extend(s.Size + 1)
		s.Nullable, s.Valid = true, s.Offset+s.Size
	} else if s.Size > t.Size() {
		s.Offset = p.extend(s.Size)
	}
	p.Fields = append(p.Fields, s.Field)
	if s.pointer || s.action != copyBytes {
		p.steps = append(p.steps, s)
	}
	return nil
}
