package layout

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
)

// An action is what a step does to its field.
type action int

const (
	copyBytes action = iota
	copyText
	marshalJSON
	marshalText
	marshalEnum
	countTime
	countDays
	countDuration
	packStruct
	packArray
	packSlice
	packMap
)

// A step fills in one field of every packed row.
type step struct {
	Field
	action  action
	from    uintptr      // The field's offset in the struct.
	pointer bool         // The field is a pointer to the value.
	flagged bool         // The field has its own flag in the struct, at Valid.
	value   reflect.Type // The type behind that pointer or flag.
	entry   reflect.Type // For a map, a struct of its key and its value.
}

// ErrTooDeep is for a type that nests past MaxDepth.
var ErrTooDeep = fmt.Errorf("is nested past the limit of %d structs, lists and maps", MaxDepth)

var errNoColumn = errors.New("has no column")

var (
	timeType      = reflect.TypeFor[time.Time]()
	durationType  = reflect.TypeFor[time.Duration]()
	rawType       = reflect.TypeFor[json.RawMessage]()
	marshalerType = reflect.TypeFor[encoding.TextMarshaler]()

	units     = map[string]Kind{"": Nanos, "ns": Nanos, "us": Micros, "ms": Millis, "s": Seconds}
	durations = map[string]Kind{
		"duration": DurationNanos, "duration(ns)": DurationNanos, "duration(us)": DurationMicros,
		"duration(ms)": DurationMillis, "duration(s)": DurationSeconds,
	}
	numbers = map[reflect.Kind]Kind{
		reflect.Bool: Bool, reflect.Float32: Float32, reflect.Float64: Float64,
		reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64, reflect.Int: Int64,
		reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64, reflect.Uint: Uint64,
	}
)

// classify chooses the column and the action for a value of type t, which is nested depth levels deep.
func (s *step) classify(t reflect.Type, option string, depth int) error {
	s.value = t
	err := s.classifyLeaf(t, option)
	if err == errNoColumn {
		err = s.classifyNested(t, option, depth+1)
	}
	switch {
	case err != errNoColumn:
		return err
	case option != "":
		return fmt.Errorf("is a %v, which has no option %q; there are s, ms, us, ns, date, duration, "+
			"decimal(precision,scale), uuid, text, bytes, list and json", t, option)
	case hasText(t):
		return fmt.Errorf(`is a %v, which no column holds; tag it ",text" to publish what MarshalText makes of it`, t)
	default:
		return fmt.Errorf(`is a %v, which no column holds; tag it ",json" to publish it as JSON, or "-" to leave it out`, t)
	}
}

func hasText(t reflect.Type) bool { return reflect.PointerTo(t).Implements(marshalerType) }

// isInt128 recognises a struct of the low and the high half of a number, such as arrow-go's decimal128.Num.
func isInt128(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() == 2 &&
		t.Field(0).Type.Kind() == reflect.Uint64 && t.Field(1).Type.Kind() == reflect.Int64
}

func (s *step) classifyLeaf(t reflect.Type, option string) error {
	ofBytes := func(kind reflect.Kind) bool { return t.Kind() == kind && t.Elem().Kind() == reflect.Uint8 }
	isText := t.Kind() == reflect.String || ofBytes(reflect.Slice)
	isTime := t.Kind() == reflect.Struct && t.ConvertibleTo(timeType)
	unit, isUnit := units[option]
	duration, isDuration := durations[option]
	number, isNumber := numbers[t.Kind()]
	choose := func(kind Kind, size uintptr, action action) error {
		s.Kind, s.Size, s.action = kind, size, action
		return nil
	}
	switch {
	case isText && (option == "json" || (option == "" && t == rawType)):
		return choose(JSON, spanSize, copyText)
	case option == "json":
		return choose(JSON, spanSize, marshalJSON)
	case option == "text" && hasText(t) && number >= Int8 && number <= Uint64:
		return choose(Text, spanSize, marshalEnum)
	case option == "text" && hasText(t):
		return choose(Text, spanSize, marshalText)
	case option == "text" && (t.Kind() == reflect.Slice && hasText(t.Elem())):
		// The items are enums, so the slice is a list even if its items are bytes.
		return errNoColumn
	case isText && (option == "text" || (option == "" && t.Kind() == reflect.String)):
		return choose(Text, spanSize, copyText)
	case isText && (option == "bytes" || option == ""):
		return choose(Bytes, spanSize, copyText)
	case isTime && isUnit:
		return choose(unit, 8, countTime)
	case isTime && option == "date":
		return choose(Date, 4, countDays)
	case number == Int32 && option == "date":
		return choose(Date, 4, copyBytes)
	case number == Int64 && isUnit && option != "":
		return choose(unit, 8, copyBytes)
	case t == durationType && isDuration && duration != DurationNanos:
		return choose(duration, 8, countDuration)
	case number == Int64 && isDuration:
		return choose(duration, 8, copyBytes)
	case (number == Int64 || isInt128(t)) && strings.HasPrefix(option, "decimal"):
		if _, err := fmt.Sscanf(option+"\n", "decimal(%d,%d)\n", &s.Precision, &s.Scale); err != nil {
			return fmt.Errorf("has the option %q; write the precision and the scale, as in decimal(18,4)", option)
		}
		return choose(Decimal, t.Size(), copyBytes)
	case ofBytes(reflect.Array) && t.Len() == 16 && option == "uuid":
		return choose(UUID, 16, copyBytes)
	case ofBytes(reflect.Array) && t.Len() > 0 && option == "":
		return choose(ByteArray, t.Size(), copyBytes)
	case isNumber && option == "":
		return choose(number, t.Size(), copyBytes)
	}
	return errNoColumn
}

// classifyNested passes the option of an array, a slice or a map on to the values inside.
func (s *step) classifyNested(t reflect.Type, option string, depth int) error {
	if depth > MaxDepth {
		return ErrTooDeep
	}
	switch kind := t.Kind(); {
	case kind == reflect.Struct && option == "":
		s.Inner = newPlan(t, depth)
		if err := s.Inner.addFields(t, 0); err != nil {
			return err
		}
		if len(s.Inner.Fields) == 0 {
			return errNoColumn
		}
		s.Kind, s.Size, s.action = Struct, s.Inner.Stride, packStruct
	case kind == reflect.Slice || (kind == reflect.Array && t.Len() > 0):
		if option == "list" && t.Elem().Kind() == reflect.Uint8 {
			option = ""
		}
		s.Inner = newPlan(t.Elem(), depth)
		if err := s.Inner.addField("", option, t.Elem(), 0); err != nil {
			return within("[]", err)
		}
		if kind == reflect.Slice {
			s.Kind, s.Size, s.action = List, spanSize, packSlice
			return nil
		}
		s.Kind, s.Size, s.action = Array, uintptr(t.Len())*s.Inner.Stride, packArray
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		s.entry = reflect.StructOf([]reflect.StructField{{Name: "Key", Type: t.Key()}, {Name: "Value", Type: t.Elem()}})
		s.Kind, s.Size, s.action, s.Inner = Map, spanSize, packMap, newPlan(s.entry, depth)
		if err := s.Inner.addField("", "", t.Key(), 0); err != nil {
			return err
		}
		if err := s.Inner.addField("", option, t.Elem(), s.entry.Field(1).Offset); err != nil {
			return within("[]", err)
		}
		return nil
	default:
		return errNoColumn
	}
	// A struct or an array that holds only numbers needs no step, since copying its row puts it in place.
	if len(s.Inner.steps) == 0 {
		s.action = copyBytes
	}
	return nil
}
