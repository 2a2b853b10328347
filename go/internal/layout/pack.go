package layout

import (
	"errors"
	"math"
	"slices"
	"time"
	"unsafe"
)

// A long slice is packed in parts, so that a Packer's memory is bounded and stays in cache. Each column has its
// own share of the arena. If one column could fill the whole arena, the next would have room for only one row.
const (
	maxRowsBytes   = 256 << 10
	maxColumnBytes = 1 << 20
	keptArenaBytes = 8 << 20
	maxTextBytes   = math.MaxInt32
)

// ErrTooLarge is the error for a row whose text and lists are too large for a Span to address.
var ErrTooLarge = errors.New("takes the row past the limit of 2 GiB")

// A Span locates text or a list in the arena. For a list, Length counts items.
type Span struct{ Offset, Length uint32 }

const spanSize = unsafe.Sizeof(Span{})

// A Packer holds the rows of one call. One goroutine uses it at a time.
type Packer struct {
	Rows, Arena []byte

	plan      *Plan
	maxRows   int
	columnEnd int // The offset in the arena at which the share of the current column ends.
	first     unsafe.Pointer
	stride    uintptr
	scratch   map[*step]*stepScratch
	words     []uint8 // For each step, the size of word by which PackOne copies its text, or 0.
}

// NewPacker makes a Packer that has no memory yet.
func NewPacker(plan *Plan) *Packer {
	return &Packer{plan: plan, maxRows: max(1, maxRowsBytes/int(plan.Stride)), words: make([]uint8, len(plan.steps))}
}

// Pack packs up to count structs of the plan's type that lie stride bytes apart, and returns how many it
// packed. It stops before a bad struct, and fails only if the first struct is bad.
func (p *Packer) Pack(first unsafe.Pointer, stride uintptr, count int) (int, error) {
	size, packed := p.plan.size, p.plan.Stride
	count = min(count, p.maxRows)
	p.first, p.stride, p.Arena = first, stride, p.Arena[:0]
	p.Rows = slices.Grow(p.Rows[:0], count*int(packed))[:count*int(packed)]
	if stride == size && packed == size {
		copy(p.Rows, unsafe.Slice((*byte)(first), len(p.Rows)))
	} else {
		for i := range uintptr(count) {
			copy(p.Rows[i*packed:], unsafe.Slice((*byte)(unsafe.Add(first, i*stride)), size))
		}
	}
	for i := range p.plan.steps {
		s := &p.plan.steps[i]
		done := 0
		p.columnEnd = len(p.Arena) + maxColumnBytes
		if !s.Nullable && s.action == copyText {
			done = p.texts(s, count)
		} else if !s.Nullable && s.action == countTime && s.Kind == Nanos {
			done = p.nanos(s, count)
		}
		for ; done < count; done++ {
			source, row := unsafe.Add(first, uintptr(done)*stride), p.Rows[uintptr(done)*packed:]
			if err := p.field(s, source, row, done); err != nil {
				if done == 0 {
					return 0, err
				}
				count = done
			}
		}
	}
	p.columnEnd = len(p.Arena) + maxColumnBytes
	return count, nil
}

// PackOne packs one struct. It skips the setup of Pack, which pays off only for many rows.
func (p *Packer) PackOne(source unsafe.Pointer) error {
	plan := p.plan
	if uintptr(cap(p.Rows)) < plan.Stride {
		p.Rows = make([]byte, plan.Stride)
	}
	// Reslicing in place stores no pointer, and so needs no write barrier.
	p.Rows = p.Rows[:plan.Stride]
	p.Arena = p.Arena[:0]
	copy(p.Rows, unsafe.Slice((*byte)(source), plan.size))
	for i := range plan.steps {
		s := &plan.steps[i]
		from, to := unsafe.Add(source, s.from), unsafe.Pointer(&p.Rows[s.Offset])
		if !s.Nullable && s.action == copyText {
			text, at := *(*string)(from), len(p.Arena)
			if length := len(text); at+length <= min(cap(p.Arena), maxTextBytes) {
				p.Arena = p.Arena[:at+length]
				// A field's texts have similar lengths, so the word size of its last text usually fits again.
				start, word := unsafe.Pointer(unsafe.StringData(text)), &p.words[i]
				switch {
				case *word == 4 && uint(length-4) <= 12:
					copyWords[uint32](unsafe.Pointer(&p.Arena[at]), start, uintptr(length))
				case *word == 8 && uint(length-8) <= 24:
					copyWords[uint64](unsafe.Pointer(&p.Arena[at]), start, uintptr(length))
				default:
					copy(p.Arena[at:], text)
					*word = uint8(min(length, 8)) &^ 3 // This rounds down to 0, 4 or 8.
				}
				*(*Span)(to) = Span{uint32(at), uint32(length)}
				continue
			}
		} else if !s.Nullable && s.action == countTime && s.Kind == Nanos && putNanos(from, to) {
			continue
		}
		if err := p.field(s, source, p.Rows, 0); err != nil {
			return err
		}
	}
	return nil
}

// Release drops the pointer to the host's memory, and frees an arena that one huge row has grown.
func (p *Packer) Release() {
	p.first = nil
	if cap(p.Arena) > keptArenaBytes {
		p.Arena, p.scratch = nil, nil
	}
}

// Add copies text of the row with this index to the arena.
func (p *Packer) Add(text string, row int) (Span, error) {
	if !p.hasRoom(len(text), row) {
		return Span{}, ErrTooLarge
	}
	span := Span{uint32(len(p.Arena)), uint32(len(text))}
	p.Arena = append(p.Arena, text...)
	return span, nil
}

// hasRoom reports whether bytes more fit in the arena. Only the first row may exceed its column's share.
func (p *Packer) hasRoom(bytes, row int) bool {
	end := len(p.Arena) + bytes
	return end <= maxTextBytes && (row == 0 || end <= p.columnEnd)
}

// The loops below are fast paths of Packer.field. Each returns how many rows it packed, and leaves the rest.

func (p *Packer) nanos(s *step, count int) int {
	from, to := unsafe.Add(p.first, s.from), unsafe.Pointer(&p.Rows[s.Offset])
	stride, packed := p.stride, p.plan.Stride
	for i := range uintptr(count) {
		if !putNanos(unsafe.Add(from, i*stride), unsafe.Add(to, i*packed)) {
			return int(i)
		}
	}
	return count
}

// putNanos stores a time as nanoseconds, and says whether it fits.
func putNanos(from, to unsafe.Pointer) bool {
	const limit = math.MaxInt64 / 1_000_000_000
	seconds := (*time.Time)(from).Unix()
	*(*int64)(to) = seconds*1e9 + int64((*time.Time)(from).Nanosecond())
	return uint64(seconds+limit) < 2*limit
}

func (p *Packer) texts(s *step, count int) int {
	c := textColumn{unsafe.Add(p.first, s.from), unsafe.Pointer(&p.Rows[s.Offset]), p.stride, p.plan.Stride, uintptr(count)}
	total, shortest, longest := c.measure()
	at := len(p.Arena)
	if at+total > p.columnEnd {
		return 0
	}
	p.Arena = slices.Grow(p.Arena, total)[:at+total]
	// The texts of a column have similar lengths, so one word size usually fits them all. That avoids the branches
	// on length inside copy, which real data makes unpredictable.
	switch {
	case shortest >= 8 && longest <= 32:
		copyShort[uint64](c, p.Arena, uintptr(at))
	case shortest >= 4 && longest <= 16:
		copyShort[uint32](c, p.Arena, uintptr(at))
	default:
		for i := range c.count {
			length := copy(p.Arena[at:], *(*string)(unsafe.Add(c.from, i*c.stride)))
			*(*Span)(unsafe.Add(c.to, i*c.packed)) = Span{uint32(at), uint32(length)}
			at += length
		}
	}
	return count
}

// A textColumn locates one string field in each struct, and its span in each packed row.
type textColumn struct {
	from, to              unsafe.Pointer
	stride, packed, count uintptr
}

func (c textColumn) measure() (total, shortest, longest int) {
	shortest = math.MaxInt
	for i := range c.count {
		length := len(*(*string)(unsafe.Add(c.from, i*c.stride)))
		total, shortest, longest = total+length, min(shortest, length), max(longest, length)
	}
	return total, shortest, longest
}

// copyWords copies a text of one to four words, by four moves that overlap and stay inside the text.
func copyWords[W uint32 | uint64](to, from unsafe.Pointer, length uintptr) {
	word := unsafe.Sizeof(W(0))
	second, last := length/(2*word)*word, length-word
	*(*W)(to) = *(*W)(from)
	*(*W)(unsafe.Add(to, second)) = *(*W)(unsafe.Add(from, second))
	*(*W)(unsafe.Add(to, last-second)) = *(*W)(unsafe.Add(from, last-second))
	*(*W)(unsafe.Add(to, last)) = *(*W)(unsafe.Add(from, last))
}

// copyShort copies a column whose texts all have one to four words.
func copyShort[W uint32 | uint64](c textColumn, arena []byte, at uintptr) {
	base := unsafe.Pointer(&arena[0])
	source, span, stride, packed := c.from, c.to, c.stride, c.packed
	for left := c.count; ; source, span = unsafe.Add(source, stride), unsafe.Add(span, packed) {
		text := *(*string)(source)
		from, to, length := unsafe.Pointer(unsafe.StringData(text)), unsafe.Add(base, at), uintptr(len(text))
		copyWords[W](to, from, length)
		*(*Span)(span) = Span{uint32(at), uint32(length)}
		at += length
		// The loop ends here because Go does not allow a pointer past the last row.
		if left--; left == 0 {
			return
		}
	}
}
