package millarrow

/*
#include <stdint.h>
#include <stdlib.h>

struct array {
	int64_t length, null_count, offset, n_buffers, n_children;
	const void **buffers;
	struct array **children;
	struct array *dictionary;
	void (*release)(struct array *);
	void *private_data;
};

static const _Alignas(64) char zeros[64];
static const void *no_bytes(void) { return zeros; }

static void mark_released(struct array *array) { array->release = NULL; }
static void mark_live(struct array *array) { array->release = mark_released; }

// Rust gives an empty buffer a small number as its address, and Go's runtime stops the program if it finds
// such a pointer on a stack.
static void replace_dangling(struct array *array) {
	for (int64_t i = 0; i < array->n_buffers; i++)
		if (array->buffers[i] && (uintptr_t)array->buffers[i] < 4096) array->buffers[i] = zeros;
	for (int64_t i = 0; i < array->n_children; i++) replace_dangling(array->children[i]);
	if (array->dictionary) replace_dangling(array->dictionary);
}
*/
import "C"

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/cdata"

	"millpond"
	"millpond/internal/arrowcalls"
)

// A callMemory holds the C memory and the pinned Go memory that describe arrays to C during one call.
//
// arrow-go's own export of arrays is not used. It stores unpinned Go pointers in C memory, which cgo forbids,
// and it applies the offset of a sliced struct twice: to the struct, and to the struct's children.
type callMemory struct {
	pinner runtime.Pinner
	blocks []unsafe.Pointer
}

// allocate returns zeroed C memory for count items and one spare, which is valid until m.free is called.
func allocate[T any](m *callMemory, count int) []T {
	var item T
	block := C.calloc(C.size_t(count+1), C.size_t(unsafe.Sizeof(item)))
	m.blocks = append(m.blocks, block)
	return unsafe.Slice((*T)(block), count+1)
}

func (m *callMemory) free() {
	for _, block := range m.blocks {
		C.free(block)
	}
	m.pinner.Unpin()
}

// exportBatches describes the batches to C in consecutive structs, and passes the first of them to use.
func exportBatches(batches []arrow.RecordBatch, use func(arrowcalls.Batch) error) error {
	var m callMemory
	defer m.free()
	arrays, schemas := allocate[C.struct_array](&m, len(batches)), allocate[cdata.CArrowSchema](&m, len(batches))
	for i, batch := range batches {
		if batch == nil {
			return fmt.Errorf("%w: record batch %d is nil", millpond.ErrInvalid, i+1)
		}
		cdata.ExportArrowSchema(batch.Schema(), &schemas[i])
		defer cdata.ReleaseCArrowSchema(&schemas[i])
		columns := make([]arrow.ArrayData, batch.NumCols())
		for c, column := range batch.Columns() {
			columns[c] = column.Data()
		}
		arrays[i].length = C.int64_t(batch.NumRows())
		m.link(&arrays[i], []unsafe.Pointer{nil}, columns)
	}
	return use(arrowcalls.Batch{Array: unsafe.Pointer(&arrays[0]), Schema: unsafe.Pointer(&schemas[0])})
}

func (m *callMemory) link(out *C.struct_array, buffers []unsafe.Pointer, children []arrow.ArrayData) {
	bufferList, childList := allocate[unsafe.Pointer](m, len(buffers)), allocate[*C.struct_array](m, len(children))
	for i, buffer := range buffers {
		bufferList[i] = buffer
	}
	for i, child := range children {
		childList[i] = m.describe(child)
	}
	out.n_buffers, out.buffers = C.int64_t(len(buffers)), &bufferList[0]
	out.n_children, out.children = C.int64_t(len(children)), &childList[0]
	C.mark_live(out)
}

func (m *callMemory) describe(data arrow.ArrayData) *C.struct_array {
	out := &allocate[C.struct_array](m, 0)[0]
	out.length, out.offset, out.null_count = C.int64_t(data.Len()), C.int64_t(data.Offset()), C.int64_t(data.NullN())

	kind := data.DataType()
	if extension, ok := kind.(arrow.ExtensionType); ok {
		kind = extension.StorageType()
	}
	// arrow-go's list of buffers always has a slot for validity, and may have spare slots at the end.
	buffers := make([]unsafe.Pointer, len(kind.Layout().Buffers))
	if arrow.IsUnion(kind.ID()) {
		buffers = append(buffers, nil) // A union's layout does not list the slot for validity.
	}
	var sizes []int64
	if kind.Layout().VariadicSpec != nil {
		buffers = make([]unsafe.Pointer, max(2, len(data.Buffers())))
		sizes = allocate[int64](m, len(buffers))
	}
	for i := range buffers {
		if i < len(data.Buffers()) && data.Buffers()[i] != nil && data.Buffers()[i].Len() > 0 {
			bytes := data.Buffers()[i].Bytes()
			m.pinner.Pin(&bytes[0])
			buffers[i] = unsafe.Pointer(&bytes[0])
			if sizes != nil {
				sizes[i] = int64(len(bytes))
			}
		} else if i > 0 {
			buffers[i] = C.no_bytes()
		}
	}
	switch kind.ID() {
	case arrow.NULL, arrow.RUN_END_ENCODED:
		buffers = nil
	case arrow.SPARSE_UNION, arrow.DENSE_UNION:
		buffers = buffers[1:]
	case arrow.STRING_VIEW, arrow.BINARY_VIEW:
		buffers = append(buffers, unsafe.Pointer(&sizes[2]))
	case arrow.DICTIONARY:
		values, _ := data.Dictionary().(*array.Data)
		if values == nil {
			values = array.NewData(kind.(*arrow.DictionaryType).ValueType, 0, nil, nil, 0, 0)
		}
		out.dictionary = m.describe(values)
	}
	m.link(out, buffers, data.Children())
	return out
}

// importBatch imports the batch that fill writes, without copying it. It returns nil if fill writes no batch.
func importBatch(fill func(arrowcalls.Batch) error) (arrow.RecordBatch, error) {
	var m callMemory
	defer m.free()
	data, schema := &allocate[C.struct_array](&m, 0)[0], &allocate[cdata.CArrowSchema](&m, 0)[0]
	if err := fill(arrowcalls.Batch{Array: unsafe.Pointer(data), Schema: unsafe.Pointer(schema)}); err != nil || data.release == nil {
		return nil, err
	}
	C.replace_dangling(data)
	exported := (*cdata.CArrowArray)(unsafe.Pointer(data))
	// This does nothing once the import has moved the array.
	defer cdata.ReleaseCArrowArray(exported)
	batch, err := cdata.ImportCRecordBatch(exported, schema)
	if err != nil {
		return nil, fmt.Errorf("%w: arrow-go cannot import the batch: %w", millpond.ErrInvalid, err)
	}
	return batch, nil
}
