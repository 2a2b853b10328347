package layout

import (
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

// The most values of one enum whose text a Packer remembers.
const maxNames = 4096

// stepScratch is the memory that one step reuses for each row. No type contains itself, so a step never runs
// inside another run of the same step.
type stepScratch struct {
	items   []byte            // Packed items, on their way to the arena.
	names   map[uint64]string // The text of an enum's values.
	entries reflect.Value     // A slice, to which a map is copied.
	order   []int             // The indexes of those entries, by key.
	iter    reflect.MapIter
}

func (p *Packer) scratchFor(s *step) *stepScratch {
	w := p.scratch[s]
	if w == nil {
		w = new(stepScratch)
		if p.scratch == nil {
			p.scratch = map[*step]*stepScratch{}
		}
		p.scratch[s] = w
	}
	return w
}

// field packs a field of any kind, from the struct or item at source into packed. Here and below, row is the
// index of the row that the field belongs to.
func (p *Packer) field(s *step, source unsafe.Pointer, packed []byte, row int) (err error) {
	from, to := unsafe.Add(source, s.from), packed[s.Offset:][:s.Size]
	if s.pointer {
		from = *(*unsafe.Pointer)(from)
	}
	if from == nil || (s.flagged && packed[s.Valid] == 0) {
		packed[s.Valid] = 0
		clear(to)
		return nil
	}
	valid, first := byte(1), unsafe.Pointer(&to[0])
	switch s.action {
	case copyBytes:
		copy(to, unsafe.Slice((*byte)(from), s.Size))
	case copyText, marshalJSON, marshalText, marshalEnum:
		var text string
		if text, err = p.text(s, from); err == nil {
			*(*Span)(first), err = p.Add(text, row)
		}
		if s.Kind == JSON && (text == "" || (s.action == marshalJSON && text == "null")) {
			valid = 0
		}
	case countTime:
		*(*int64)(first), err = unitsSince1970(*(*time.Time)(from), s.Kind)
	case countDays:
		*(*int32)(first), err = days(*(*time.Time)(from))
	case countDuration:
		*(*int64)(first) = *(*int64)(from) / (1e9 / perSecond[s.Kind-DurationSeconds])
	case packStruct:
		err = p.item(s.Inner, from, to, row)
	case packArray:
		err = p.items(s.Inner, from, s.value.Len(), to, row)
	case packSlice:
		*(*Span)(first), err = p.slice(s, from, row)
	case packMap:
		*(*Span)(first), err = p.entries(s, from, row)
	}
	if s.Nullable {
		packed[s.Valid] = valid
	}
	if err != nil && s.Name != "" {
		return within("."+s.Name, err)
	}
	return err
}

func (p *Packer) text(s *step, from unsafe.Pointer) (string, error) {
	switch s.action {
	case copyText:
		// The header of a []byte starts with the same pointer and length as a string.
		return *(*string)(from), nil
	case marshalEnum:
		return p.enumName(s, from), nil
	case marshalJSON:
		text, err := json.Marshal(reflect.NewAt(s.value, from).Interface())
		if err != nil {
			return "", fmt.Errorf("has no JSON form: %w", err)
		}
		return unsafe.String(&text[0], len(text)), nil
	default:
		text, err := reflect.NewAt(s.value, from).Interface().(encoding.TextMarshaler).MarshalText()
		if err != nil {
			return "", fmt.Errorf("has no text form: %w", err)
		}
		return unsafe.String(unsafe.SliceData(text), len(text)), nil
	}
}

// enumName returns the text of an enum's value, and caches it. A value that has no text is written in digits.
func (p *Packer) enumName(s *step, from unsafe.Pointer) string {
	var key uint64
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&key)), 8), unsafe.Slice((*byte)(from), s.value.Size()))
	w := p.scratchFor(s)
	name, known := w.names[key]
	if known {
		return name
	}
	pointer := reflect.NewAt(s.value, from)
	if text, err := pointer.Interface().(encoding.TextMarshaler).MarshalText(); err == nil {
		name = string(text)
	} else if value := pointer.Elem(); value.CanInt() {
		name = strconv.FormatInt(value.Int(), 10)
	} else {
		name = strconv.FormatUint(value.Uint(), 10)
	}
	if w.names == nil || len(w.names) == maxNames {
		w.names = map[uint64]string{}
	}
	w.names[key] = name
	return name
}

var perSecond = [...]int64{1, 1e3, 1e6, 1e9}

func unitsSince1970(t time.Time, unit Kind) (int64, error) {
	scale := perSecond[unit-Seconds]
	if limit := math.MaxInt64 / scale; t.Unix() >= limit || t.Unix() < -limit {
		return 0, fmt.Errorf(`is %s, which its unit cannot hold; nanoseconds reach from 1678 to 2262, so tag it ",us" or make it nullable`,
			t.Format(time.RFC3339))
	}
	return t.Unix()*scale + int64(t.Nanosecond())/(1e9/scale), nil
}

// days gives the date that the time has in its own zone.
func days(t time.Time) (int32, error) {
	year, month, day := t.Date()
	days := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / (24 * 3600)
	if days != int64(int32(days)) {
		return 0, fmt.Errorf("is in the year %d, which a date cannot hold", year)
	}
	return int32(days), nil
}

// item packs one nested struct or item.
func (p *Packer) item(plan *Plan, from unsafe.Pointer, to []byte, row int) error {
	copy(to, unsafe.Slice((*byte)(from), plan.size))
	for i := range plan.steps {
		if err := p.field(&plan.steps[i], from, to, row); err != nil {
			return err
		}
	}
	return nil
}

func (p *Packer) items(plan *Plan, first unsafe.Pointer, count int, to []byte, row int) error {
	for i := range uintptr(count) {
		if err := p.item(plan, unsafe.Add(first, i*plan.size), to[i*plan.Stride:], row); err != nil {
			return within(fmt.Sprintf("[%d]", i), err)
		}
	}
	return nil
}

// scratchWithRoom returns a step's scratch, with room to pack count items. The items cannot be packed in the
// arena itself, since the arena may move when their own text is added.
func (p *Packer) scratchWithRoom(s *step, count, row int) (*stepScratch, error) {
	if count > maxTextBytes/int(s.Inner.Stride) || !p.hasRoom(count*int(s.Inner.Stride), row) {
		return nil, ErrTooLarge
	}
	w, bytes := p.scratchFor(s), count*int(s.Inner.Stride)
	w.items = slices.Grow(w.items[:0], bytes)[:bytes]
	return w, nil
}

func (p *Packer) addItems(items []byte, count, row int) (Span, error) {
	span, err := p.Add(unsafe.String(unsafe.SliceData(items), len(items)), row)
	return Span{span.Offset, uint32(count)}, err
}

func (p *Packer) slice(s *step, from unsafe.Pointer, row int) (Span, error) {
	// Every slice has the header of a []byte.
	header := *(*[]byte)(from)
	first, count := unsafe.SliceData(header), len(header)
	if len(s.Inner.steps) == 0 {
		return p.addItems(unsafe.Slice(first, count*int(s.Inner.size)), count, row)
	}
	w, err := p.scratchWithRoom(s, count, row)
	if err == nil {
		err = p.items(s.Inner, unsafe.Pointer(first), count, w.items, row)
	}
	if err != nil {
		return Span{}, err
	}
	return p.addItems(w.items, count, row)
}

// entries packs a map in the order of its keys, so that equal maps give equal rows.
func (p *Packer) entries(s *step, from unsafe.Pointer, row int) (Span, error) {
	all := reflect.NewAt(s.value, from).Elem()
	count := all.Len()
	w, err := p.scratchWithRoom(s, count, row)
	if err != nil || count == 0 {
		return Span{}, err
	}
	if !w.entries.IsValid() || w.entries.Cap() < count {
		w.entries = reflect.New(reflect.SliceOf(s.entry)).Elem()
		w.entries.Grow(2 * count)
	}
	w.entries.SetLen(count)
	defer w.entries.Clear()

	w.order = w.order[:0]
	w.iter.Reset(all)
	for i := 0; i < count && w.iter.Next(); i++ {
		w.entries.Index(i).Field(0).SetIterKey(&w.iter)
		w.entries.Index(i).Field(1).SetIterValue(&w.iter)
		w.order = append(w.order, i)
	}
	w.iter.Reset(reflect.Value{})

	first := w.entries.UnsafePointer()
	entry := func(i int) unsafe.Pointer { return unsafe.Add(first, uintptr(i)*s.Inner.size) }
	key := func(i int) string { return *(*string)(entry(i)) }
	slices.SortFunc(w.order, func(a, b int) int { return strings.Compare(key(a), key(b)) })
	for place, i := range w.order {
		if err := p.item(s.Inner, entry(i), w.items[uintptr(place)*s.Inner.Stride:], row); err != nil {
			return Span{}, within(fmt.Sprintf("[%.100s]", key(i)), err)
		}
	}
	return p.addItems(w.items, len(w.order), row)
}
