package layout

import (
	"reflect"
	"strings"
	"testing"
	"unsafe"
)

// Each part is one call into C.
func TestASliceIsPackedInFewParts(t *testing.T) {
	type row struct{ Body, ID string }
	plan, err := Of(reflect.TypeFor[row]())
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ rows, body, parts int }{{256, 20, 1}, {10_000, 1024, 10}} {
		rows, packer, parts := make([]row, c.rows), NewPacker(plan), 0
		for i := range rows {
			rows[i] = row{strings.Repeat("x", c.body), "id"}
		}
		for ; len(rows) > 0; parts++ {
			packed, err := packer.Pack(unsafe.Pointer(&rows[0]), unsafe.Sizeof(rows[0]), len(rows))
			if err != nil {
				t.Fatal(err)
			}
			rows = rows[packed:]
		}
		if parts != c.parts {
			t.Errorf("%d rows of %d bytes took %d parts, not %d", c.rows, c.body, parts, c.parts)
		}
	}
}

type colour uint8

func (colour) MarshalText() ([]byte, error) { return []byte("red"), nil }

func TestANestedRowAllocatesNothing(t *testing.T) {
	type item struct {
		Name   string
		Colour colour `millpond:",text"`
	}
	type row struct {
		Items  []item
		ByName map[string]*item
	}
	plan, err := Of(reflect.TypeFor[row]())
	if err != nil {
		t.Fatal(err)
	}
	packer, one := NewPacker(plan), &row{[]item{{"a", 1}}, map[string]*item{"b": {}, "c": nil}}
	allocations := testing.AllocsPerRun(10, func() {
		if err := packer.PackOne(unsafe.Pointer(one)); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > 0 {
		t.Errorf("a row made %v allocations", allocations)
	}
}
