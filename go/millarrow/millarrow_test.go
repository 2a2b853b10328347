package millarrow_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"millpond"
	"millpond/millarrow"
)

// Constant garbage collection finds memory that C uses after Go has released it.
func TestMain(m *testing.M) {
	go func() {
		for range time.Tick(time.Millisecond) {
			runtime.GC()
		}
	}()
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var integer, text = arrow.PrimitiveTypes.Int64, arrow.BinaryTypes.String

// column makes a batch of one column. The test fails unless one release at its end frees all of it.
func column(t *testing.T, name string, kind arrow.DataType, values string) arrow.RecordBatch {
	checked := memory.NewCheckedAllocator(memory.NewGoAllocator())
	data, _, err := array.FromJSON(checked, kind, strings.NewReader(values))
	if err != nil {
		t.Fatal(err)
	}
	defer data.Release()
	schema := arrow.NewSchema([]arrow.Field{{Name: name, Type: kind, Nullable: true}}, nil)
	batch := array.NewRecordBatch(schema, []arrow.Array{data}, int64(data.Len()))
	t.Cleanup(func() { batch.Release(); checked.AssertSize(t, 0) })
	return batch
}

// same compares the columns as JSON, and releases got.
func same(t *testing.T, got arrow.RecordBatch, want ...string) {
	t.Helper()
	defer got.Release()
	for i := range want {
		if values := strings.Join(strings.Fields(string(must(got.Column(i).MarshalJSON()))), ""); values != want[i] {
			t.Errorf("column %d is %s, want %s", i, values, want[i])
		}
	}
}

func TestSlicesOfEachTypeMergeAndComeBackEqual(t *testing.T) {
	pair := []arrow.Field{{Name: "a", Type: integer, Nullable: true}, {Name: "b", Type: text, Nullable: true}}
	for _, c := range []struct {
		kind   arrow.DataType
		values string
	}{
		{integer, `1,null,3,4`},
		{arrow.FixedWidthTypes.Boolean, `true,null,false,true`},
		{arrow.FixedWidthTypes.Timestamp_us, `1,null,3,4`},
		{arrow.Null, `null,null,null,null`},
		{text, `"a",null,"","dd"`},
		{arrow.BinaryTypes.LargeString, `"",null,"",""`},
		{arrow.BinaryTypes.StringView, `"a",null,"longer-than-twelve-bytes","dd"`},
		{&arrow.Decimal128Type{Precision: 9, Scale: 1}, `"1.5",null,"3","4"`},
		{arrow.ListOf(text), `["a"],null,[],["b",null]`},
		{arrow.FixedSizeListOf(2, integer), `[1,2],null,[3,4],[5,null]`},
		{arrow.StructOf(pair...), `{"a":1,"b":"x"},null,{"a":3,"b":null},{"a":4,"b":"y"}`},
		{arrow.ListOf(arrow.StructOf(pair...)), `[{"a":1,"b":"x"}],null,[],[{"a":4,"b":"y"}]`},
		{arrow.MapOf(text, integer), `[{"key":"a","value":1}],null,[],[{"key":"b","value":2}]`},
		{&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: text}, `"a",null,"b","a"`},
		{arrow.DenseUnionOf(pair, []arrow.UnionTypeCode{0, 1}), `[0,1],[1,"x"],[0,3],[1,"y"]`},
	} {
		t.Run(c.kind.Name(), func(t *testing.T) {
			whole := column(t, "x", c.kind, "["+strings.Repeat(c.values+",", 2)+c.values+"]")
			var parts []arrow.RecordBatch
			for _, cut := range [][2]int64{{0, 3}, {3, 3}, {3, 9}, {9, 12}} {
				part := whole.NewSlice(cut[0], cut[1])
				defer part.Release()
				parts = append(parts, part)
			}
			merged := must(millarrow.Merge(parts...))
			if !arrow.TypeEqual(merged.Column(0).DataType(), c.kind) {
				t.Errorf("the type became %v", merged.Column(0).DataType())
			}
			same(t, merged, strings.Join(strings.Fields(string(must(whole.Column(0).MarshalJSON()))), ""))
		})
	}
}

func TestMergeFillsMissingColumnsAndRefusesASecondType(t *testing.T) {
	a := column(t, "a", integer, `[1]`)
	same(t, must(millarrow.Merge(a, column(t, "b", text, `["x"]`))), `[1,null]`, `[null,"x"]`)
	if _, err := millarrow.Merge(a, column(t, "a", text, `["x"]`)); !errors.Is(err, millpond.ErrConflict) {
		t.Error(err)
	}
	if _, err := millarrow.Merge(a, nil); !errors.Is(err, millpond.ErrInvalid) {
		t.Error(err)
	}
}

func TestDeliveriesGoThroughABatcherAndAPipelineAndCommitTheirAcks(t *testing.T) {
	got := make(chan arrow.RecordBatch, 1)
	sink := millarrow.SinkFunc(func(_ context.Context, _ string, batch arrow.RecordBatch) error {
		batch.Retain()
		got <- batch
		return nil
	})
	pipeline := must(millpond.Open(millpond.Config{Egress: []millpond.Egress{{Sink: sink, FlushInterval: -1}}}))
	rows := must(millpond.NewPublisher[struct{ N int }](pipeline, "t"))
	batcher := must(millarrow.NewBatcher(millarrow.BatcherSettings{Count: 10, Timeout: time.Second}))
	defer batcher.Close()
	cursor, now := millpond.NewCursor(), time.Now()

	if must(batcher.Push(now, "t", column(t, "N", integer, `[1,2]`), cursor.Track(1))) != millarrow.PushedDeferred || must(batcher.Pop()) != nil {
		t.Fatal("the first delivery was not deferred")
	}
	ack := cursor.Track(2)
	if _, err := batcher.Push(now, "t", column(t, "N", text, `["x"]`), ack); !errors.Is(err, millpond.ErrConflict) {
		t.Fatal(err)
	}
	must(batcher.Push(now, "t", column(t, "N", integer, `[3]`), ack))
	deadline, _ := batcher.Deadline()
	if err := batcher.Tick(deadline); err != nil || deadline.Sub(now) != time.Second {
		t.Fatal(err, deadline)
	}
	d := must(batcher.Pop())
	err := errors.Join(rows.TryPublish(struct{ N int }{}), millarrow.Share(rows).Push(t.Context(), d.Table, d.Batch, d.Ack))
	d.Batch.Release()
	if err := errors.Join(err, pipeline.Close(), cursor.WaitBelow(t.Context(), 1)); err != nil || d.Reason != millpond.ReasonTimer {
		t.Fatal(err, d.Reason)
	}
	same(t, <-got, `[0,1,2,3]`)
}

func TestANestedStructReachesASinkWithItsArrowTypes(t *testing.T) {
	type level struct {
		Price int64 `millpond:"price,decimal(9,2)"`
	}
	type book struct {
		Levels [2]level
		Best   *level
		Gauges map[string]int8
		ID     [16]byte      `millpond:",uuid"`
		Day    int32         `millpond:",date"`
		Age    time.Duration `millpond:",duration(ms)"`
	}
	got := make(chan arrow.RecordBatch, 1)
	sink := millarrow.SinkFunc(func(_ context.Context, _ string, batch arrow.RecordBatch) error {
		batch.Retain()
		got <- batch
		return nil
	})
	pipeline := must(millpond.Open(millpond.Config{Egress: []millpond.Egress{{Sink: sink, FlushInterval: -1}}}))
	books := must(millpond.NewPublisher[book](pipeline, "books"))
	row := book{[2]level{{1999}, {-5}}, nil, map[string]int8{"a": 1}, [16]byte{15: 1}, 1, 2 * time.Second}
	if err := errors.Join(books.TryPublish(row), pipeline.Close()); err != nil {
		t.Fatal(err)
	}
	batch := <-got
	if name, _ := batch.Schema().Field(3).Metadata.GetValue("ARROW:extension:name"); name != "arrow.uuid" {
		t.Errorf("the UUID is marked %q", name)
	}
	same(t, batch, `[[{"price":"19.99"},{"price":"-0.05"}]]`, `[null]`, `[[{"key":"a","value":1}]]`,
		`["AAAAAAAAAAAAAAAAAAAAAQ=="]`, `["1970-01-02"]`, `["2000ms"]`)
}

func TestABatcherThatSplitsEndsItsBatchAtAConflictAndAtADrain(t *testing.T) {
	pipeline := must(millpond.Open(millpond.Config{Egress: []millpond.Egress{{Type: "drop"}}}))
	publisher := must(millarrow.NewPublisher(pipeline))
	batcher := must(millarrow.NewBatcher(millarrow.BatcherSettings{Count: 10, Timeout: -1, OnConflict: millarrow.OnConflictSplit}))
	defer batcher.Close()
	must(batcher.Push(time.Now(), "t", column(t, "a", integer, `[1,2]`), nil))
	must(batcher.Push(time.Now(), "t", column(t, "a", text, `["x"]`), nil))
	err := batcher.Drain()
	for _, reason := range []millpond.Reason{millpond.ReasonConflict, millpond.ReasonClose} {
		d := must(batcher.Pop())
		if err := errors.Join(err, publisher.TryPush(d.Table, d.Batch, d.Ack)); err != nil || d.Reason != reason {
			t.Error(err, d.Reason)
		}
		d.Batch.Release()
	}
	if report := must(pipeline.Shutdown(t.Context())); report.Egress[0].Delivered != 3 {
		t.Error(report)
	}
}

func TestABatcherNeedsATimeoutAndCancelAbortsWhatItHolds(t *testing.T) {
	if _, err := millarrow.NewBatcher(millarrow.BatcherSettings{Count: 2}); !errors.Is(err, millpond.ErrConfig) {
		t.Errorf("no timeout gave %v", err)
	}
	batcher, cursor := must(millarrow.NewBatcher(millarrow.BatcherSettings{Count: 2, Timeout: -1})), millpond.NewCursor()
	defer batcher.Close()
	if pushed := must(batcher.Push(time.Now(), "t", column(t, "a", arrow.PrimitiveTypes.Int64, `[1,2]`), cursor.Track(1))); pushed != millarrow.PushedEmitted {
		t.Errorf("a full batch gave %v", pushed)
	}
	if err := errors.Join(batcher.Cancel(), cursor.WaitBelow(t.Context(), 1)); !errors.Is(err, millpond.ErrAborted) || must(batcher.Pop()) != nil {
		t.Errorf("cancel gave %v", err)
	}
}
