package main

import (
	"context"
	"hash/crc32"
	"log"
	"math/rand/v2"
	"slices"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"millpond"
	"millpond/millarrow"
)

const (
	batchRows     = 8192
	queuedBatches = 4
	distinctRows  = 2 * batchRows
	rounds        = 32
	rowsPerRun    = distinctRows * rounds
)

// event8 has the fields and the spread of values of the Rust benchmarks' row, in Go's own types.
type event8 struct {
	TS    time.Time
	ID    int64
	Price float64
	Fee   millpond.Null[float64]
	Sym   string
	Note  string
	Qty   int32
	Buy   bool
}

func makeEvents() []event8 {
	random := rand.New(rand.NewPCG(8, 8))
	word := func(shortest, longest int) string {
		letters := make([]byte, shortest+random.IntN(longest-shortest+1))
		for i := range letters {
			letters[i] = byte('A' + random.IntN(26))
		}
		return string(letters)
	}
	symbols := make([]string, 200)
	for i := range symbols {
		symbols[i] = word(5, 11)
	}
	rows, ts := make([]event8, distinctRows), time.Unix(1_760_000_000, 0)
	for i := range rows {
		ts = ts.Add(1 + time.Duration(random.IntN(2_000_000)))
		rows[i] = event8{
			TS: ts, ID: int64(i), Price: float64(100+random.IntN(99_900)) / 100, Sym: symbols[random.IntN(len(symbols))],
			Note: word(12, 20), Qty: 1 + random.Int32N(999), Buy: random.IntN(2) == 0,
		}
		if random.IntN(10) > 0 {
			rows[i].Fee = millpond.Some(float64(1+random.IntN(999)) / 100)
		}
	}
	return rows
}

// A digest has read every byte of some batches.
type digest struct {
	rows int64
	sum  uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (d *digest) add(batch arrow.RecordBatch) {
	read := func(bytes []byte) { d.sum = crc32.Update(d.sum, castagnoli, bytes) }
	d.rows += batch.NumRows()
	for _, column := range batch.Columns() {
		if column.NullN() > 0 {
			read(column.NullBitmapBytes()[:column.Len()/8])
		}
		if text, ok := column.(*array.String); ok {
			read(arrow.Int32Traits.CastToBytes(text.ValueOffsets()))
			read(text.ValueBytes())
		} else {
			read(column.Data().Buffers()[1].Bytes()[:column.Len()*column.DataType().(arrow.FixedWidthDataType).BitWidth()/8])
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func publish(rows []event8, perCall int) (times, digest) {
	var d digest
	sink := millarrow.SinkFunc(func(_ context.Context, _ string, batch arrow.RecordBatch) error { d.add(batch); return nil })
	pipeline, err := millpond.Open(millpond.Config{Egress: []millpond.Egress{{
		Sink: sink, BatchSize: batchRows, FlushInterval: -1, Options: map[string]any{"max_queued_batches": queuedBatches},
	}}})
	check(err)
	publisher, err := millpond.NewPublisher[event8](pipeline, "events")
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	start := now()
	for range rounds {
		for part := range slices.Chunk(rows, perCall) {
			if perCall == 1 {
				err = publisher.Publish(ctx, part[0])
			} else {
				_, err = publisher.PublishMany(ctx, part)
			}
			check(err)
		}
	}
	check(publisher.Flush(ctx))
	took := since(start)
	check(publisher.Close())
	check(pipeline.Close())
	return took, d
}

// build is the peer: presized builders on the caller, with no checks of room where arrow-go allows that, and
// whole batches over a channel.
func build(rows []event8) (times, digest) {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema([]arrow.Field{
		{Name: "TS", Type: arrow.FixedWidthTypes.Timestamp_ns},
		{Name: "ID", Type: arrow.PrimitiveTypes.Int64},
		{Name: "Price", Type: arrow.PrimitiveTypes.Float64},
		{Name: "Fee", Type: arrow.PrimitiveTypes.Float64, Nullable: true},
		{Name: "Sym", Type: arrow.BinaryTypes.String},
		{Name: "Note", Type: arrow.BinaryTypes.String},
		{Name: "Qty", Type: arrow.PrimitiveTypes.Int32},
		{Name: "Buy", Type: arrow.FixedWidthTypes.Boolean},
	}, nil))
	defer builder.Release()
	ts, id := builder.Field(0).(*array.TimestampBuilder), builder.Field(1).(*array.Int64Builder)
	price, fee := builder.Field(2).(*array.Float64Builder), builder.Field(3).(*array.Float64Builder)
	sym, note := builder.Field(4).(*array.StringBuilder), builder.Field(5).(*array.StringBuilder)
	qty, buy := builder.Field(6).(*array.Int32Builder), builder.Field(7).(*array.BooleanBuilder)

	batches, result := make(chan arrow.RecordBatch, queuedBatches), make(chan digest)
	go func() {
		var d digest
		for batch := range batches {
			d.add(batch)
			batch.Release()
		}
		result <- d
	}()

	start := now()
	for range rounds {
		for part := range slices.Chunk(rows, batchRows) {
			builder.Reserve(batchRows)
			sym.ReserveData(11 * batchRows)
			note.ReserveData(20 * batchRows)
			for i := range part {
				row := &part[i]
				if !utf8.ValidString(row.Sym) || !utf8.ValidString(row.Note) {
					log.Fatal("a text is not UTF-8")
				}
				ts.UnsafeAppend(arrow.Timestamp(row.TS.UnixNano()))
				id.UnsafeAppend(row.ID)
				price.UnsafeAppend(row.Price)
				if row.Fee.Valid {
					fee.UnsafeAppend(row.Fee.V)
				} else {
					fee.UnsafeAppendBoolToBitmap(false)
				}
				sym.BinaryBuilder.UnsafeAppend(unsafe.Slice(unsafe.StringData(row.Sym), len(row.Sym)))
				note.BinaryBuilder.UnsafeAppend(unsafe.Slice(unsafe.StringData(row.Note), len(row.Note)))
				qty.UnsafeAppend(row.Qty)
				buy.UnsafeAppend(row.Buy)
			}
			batches <- builder.NewRecordBatch()
		}
	}
	close(batches)
	d := <-result
	return since(start), d
}
