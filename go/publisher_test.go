package millpond_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"millpond"
)

func written[T any](t *testing.T, rows ...T) string {
	var out lines
	p := open(t, millpond.Egress{Sink: &out})
	equal(t, must(must(millpond.NewPublisher[T](p, "t")).PublishMany(t.Context(), rows)), len(rows))
	is(t, p.Close(), nil)

	// A single row is packed by other code, and must come out the same.
	var singly lines
	p = open(t, millpond.Egress{Sink: &singly})
	pub := must(millpond.NewPublisher[T](p, "t"))
	for _, row := range rows {
		is(t, pub.Publish(t.Context(), row), nil)
	}
	is(t, p.Close(), nil)
	if singly.String() != out.String() {
		t.Errorf("a row a call gave %.300s, and a slice %.300s", singly.String(), out.String())
	}
	return out.String()
}

func TestEachKindOfFieldBecomesAColumn(t *testing.T) {
	type row struct {
		note
		Small  int8 `json:"small,omitempty"`
		Big    uint64
		Half   float32
		At     time.Time `millpond:",s"`
		Count  int64     `millpond:",s"`
		Line   []byte    `millpond:",text"`
		Raw    json.RawMessage
		Tags   []string `millpond:",json"`
		Hidden chan int `millpond:"-"`
	}
	got := written(t, row{note{1, "é\x00"}, -3, 1 << 63, 0.5, time.Time{}, 60, []byte("x"), []byte(`{"a":1}`), []string{"b"}, nil})
	var fields map[string]json.RawMessage
	is(t, json.Unmarshal([]byte(got), &fields), nil)
	equal(t, len(fields), 10)
	for name, want := range map[string]string{
		"id": "1", "text": `"é\u0000"`, "small": "-3", "Big": "9223372036854775808", "Half": "0.5", "Line": `"x"`,
		"At": `"0001-01-01T00:00:00`, "Count": `"1970-01-01T00:01:00`, "Raw": `{"a":1}`, "Tags": `["b"]`,
	} {
		if !strings.HasPrefix(string(fields[name]), want) {
			t.Errorf("%s is %s, want %s", name, fields[name], want)
		}
	}
}

func TestPointersAndNullTypesMayBeNull(t *testing.T) {
	type row struct {
		A *int16
		B *string
		C millpond.Null[float64]
		D sql.NullString
		E sql.NullTime
		F json.RawMessage
	}
	a, b := int16(7), ""
	full := row{A: &a, B: &b, C: millpond.Some(1.5), D: sql.NullString{String: "d", Valid: true}}
	equal(t, written(t, full, row{D: sql.NullString{String: "\xff"}}), `{"A":7,"B":"","C":1.5,"D":"d"}`+"\n{}")
}

func TestTextOfEveryLengthArrivesWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range [][3]int{{4, 16, 200}, {8, 32, 200}, {3, 17, 200}, {7, 33, 200}, {0, 3, 12_000}, {1 << 20, 1 << 20, 5}} {
		var rows []note
		var want []string
		for i := range c[2] {
			length := c[0] + i%(c[1]-c[0]+1)
			text := strings.Repeat(fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()), length/32+1)[:length]
			rows, want = append(rows, note{i, text}), append(want, fmt.Sprintf(`{"id":%d,"text":"%s"}`, i, text))
		}
		if written(t, rows...) != strings.Join(want, "\n") {
			t.Errorf("texts of %d to %d bytes came out changed", c[0], c[1])
		}
	}
}

func TestABadRowStopsASliceAndNamesItsField(t *testing.T) {
	type timed struct{ At time.Time }
	var out lines
	p := open(t, millpond.Egress{Sink: &out})
	pub := notes(p)
	n, err := pub.PublishMany(t.Context(), []note{{1, "a"}, {2, "\xff"}, {3, "c"}})
	is(t, err, millpond.ErrInvalid, `"text"`, "UTF-8")
	equal(t, n, 1)
	n, err = must(millpond.Share[timed](pub, "times")).PublishMany(t.Context(), []timed{{time.Unix(-1, 5)}, {}})
	is(t, err, millpond.ErrInvalid, `"At"`, "0001-01-01")
	equal(t, n, 1)
	is(t, pub.Publish(t.Context(), note{4, "d"}), nil)
	is(t, pub.Flush(t.Context()), nil)
	equal(t, out.String(), `{"id":1,"text":"a"}`+"\n"+`{"At":"1969-12-31T23:59:59.000000005Z"}`+"\n"+`{"id":4,"text":"d"}`)
}

func TestATypeThatCannotBeARowIsRefused(t *testing.T) {
	type misspelt struct {
		At time.Time `millpond:",sec"`
	}
	type other struct {
		ID string `millpond:"id"`
	}
	p := open(t, millpond.Egress{Type: "drop"})
	is(t, errOf(millpond.NewPublisher[*note](p, "t")), millpond.ErrInvalid, "struct")
	is(t, errOf(millpond.NewPublisher[struct{ M map[int]int }](p, "t")), millpond.ErrInvalid, `field "M"`, ",json")
	is(t, errOf(millpond.NewPublisher[misspelt](p, "t")), millpond.ErrInvalid, `"sec"`)
	is(t, errOf(millpond.NewPublisher[note](p, "a\x00b")), millpond.ErrInvalid, "NUL")
	is(t, errOf(millpond.Share[other](notes(p), "notes")), millpond.ErrConflict, "id")
}

func TestAContextEndsItsOwnWaitAndNoLaterOne(t *testing.T) {
	gate := make(chan struct{})
	sink := millpond.SinkFunc(func(context.Context, *millpond.Flush) error { <-gate; return nil })
	p := open(t, millpond.Egress{Sink: sink, BatchSize: 1, Options: map[string]any{"max_queued_batches": 1}})
	pub := notes(p)
	n, err := pub.TryPublishMany(make([]note, 100))
	is(t, err, millpond.ErrFull)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	is(t, pub.Publish(ctx, note{}), context.DeadlineExceeded)
	close(gate)

	idle, cancel := context.WithCancel(t.Context())
	is(t, pub.Publish(idle, note{}), nil)
	cancel()
	is(t, pub.Publish(idle, note{}), context.Canceled)
	is(t, errOf(pub.PublishMany(context.Background(), make([]note, 50))), nil)
	equal(t, must(p.Shutdown(t.Context())).Egress[0].Delivered, uint64(n+51))
}

func TestClosingWhileGoroutinesPublishDeliversEachAcceptedRow(t *testing.T) {
	var out lines
	p := open(t, millpond.Egress{Sink: &out})
	common := notes(p)
	var accepted atomic.Uint64
	var started, ended sync.WaitGroup
	for _, pub := range []*millpond.Publisher[note]{common, common, common, notes(p), notes(p), notes(p)} {
		started.Add(1)
		ended.Add(1)
		go func() {
			defer ended.Done()
			for i := 0; pub.Publish(t.Context(), note{i, "x"}) == nil; i++ {
				if accepted.Add(1); i == 100 {
					started.Done()
				}
				p.Stats()
			}
			pub.Close()
		}()
	}
	started.Wait()
	is(t, p.Close(), nil)
	ended.Wait()
	equal(t, p.Stats().Egress[0].Delivered, accepted.Load())
	equal(t, uint64(strings.Count(out.String(), "}")), accepted.Load())
	is(t, common.Flush(t.Context()), millpond.ErrClosed)
	is(t, errOf(millpond.NewPublisher[note](p, "notes")), millpond.ErrClosed)
	is(t, p.Close(), nil)
}

func TestASimulationStampsTypedAndLooseValues(t *testing.T) {
	var out lines
	p := must(millpond.Open(millpond.Config{
		YAML:   `simulation: {factor: 0, logical_start_time: "2026-01-01T00:00:00", lag_monitor_interval: off}`,
		Egress: []millpond.Egress{{Sink: &out}},
	}))
	sim := must(millpond.NewSimulation(p))
	events := must(millpond.NewEventLayout[note](sim))
	n, err := events.PublishMany(t.Context(), []millpond.Stamped[note]{{At: time.Second, Key: "a", Value: note{1, "x"}}, {}})
	is(t, err, millpond.ErrInvalid)
	equal(t, n, 1)
	equal(t, sim.Now(), time.Second)
	is(t, sim.AdvanceTo(t.Context(), 2500*time.Millisecond), nil)
	is(t, events.Publish(t.Context(), "b", note{2, "y"}), nil)
	for _, value := range []any{4, float32(0.5), true, "", []int{1}} {
		is(t, sim.PublishTelemetry(t.Context(), "c", value), nil)
	}
	is(t, sim.PublishEvent(t.Context(), "d", func() {}), millpond.ErrInvalid, `"d"`)
	is(t, sim.PublishEvent(t.Context(), "d", uint64(1<<63)), millpond.ErrInvalid, "signed bits")
	is(t, must(millpond.NewTelemetryLayout[note](sim)).Publish(t.Context(), "e", note{3, "z"}), nil)
	is(t, p.Close(), nil)
	var got string
	for line := range strings.Lines(out.String()) {
		var r map[string]json.RawMessage
		is(t, json.Unmarshal([]byte(line), &r), nil)
		got += fmt.Sprintf("%s%s%s ", r["key"], r["path_id"], r["value"])
	}
	equal(t, got, `"a"{"id":1,"text":"x"} "b"{"id":2,"text":"y"} "c"4 "c"0.5 "c"true "c""" "c"[1] "e"{"id":3,"text":"z"} `)
	equal(t, strings.Count(out.String(), `"sim_ts":2.5,`), 7)
}

func TestEventsHaveTheirTaskAndLabelsGoOnlyToTheirEgress(t *testing.T) {
	var out, truth lines
	p := must(millpond.Open(millpond.Config{
		YAML:   `simulation: {factor: 0, logical_start_time: "2026-01-01T00:00:00", lag_monitor_interval: off}`,
		Egress: []millpond.Egress{{Sink: &out}, {Sink: &truth, When: "labels"}},
	}))
	sim := must(millpond.NewSimulation(p))
	is(t, sim.SetTask(t.Context(), "weld", 0.5), millpond.ErrInvalid, "float64")
	is(t, sim.SetTask(t.Context(), "weld", 7), nil)
	is(t, must(millpond.NewEventLayout[note](sim)).Publish(t.Context(), "a", note{1, "x"}), nil)
	is(t, sim.SetTask(t.Context(), "", nil), nil)
	is(t, sim.PublishEvent(t.Context(), "b", 2), nil)
	is(t, sim.PublishLabel(t.Context(), map[string]string{"fault": "slow"}, "weld.rate", 2, nil), nil)
	is(t, p.Close(), nil)
	const stamp = `"sim_ts":0.0,"timestamp":"2026-01-01T00:00:00.000",`
	equal(t, out.String(), `{"stream_type":"event",`+stamp+`"key":"a","task":"weld","instance":7,"value":{"id":1,"text":"x"}}`+"\n"+
		`{"stream_type":"event",`+stamp+`"key":"b","value":2}`)
	equal(t, truth.String(), `{"stream_type":"label",`+stamp+`"path":"weld.rate","old":2,"new":null,"label":{"fault":"slow"}}`)
}

func TestARecordsTimeHasItsColumnsOffset(t *testing.T) {
	var seen string
	p := must(millpond.Open(millpond.Config{
		YAML: `simulation: {factor: 0, logical_start_time: "2026-01-01T01:00:00+09:00", lag_monitor_interval: off}`,
		Egress: []millpond.Egress{{Type: "drop", Predicate: func(r *millpond.Record) bool {
			seen = r.Get("timestamp").(time.Time).Format(time.RFC3339)
			return true
		}}},
	}))
	is(t, errors.Join(must(millpond.NewSimulation(p)).PublishEvent(t.Context(), "a", 1), p.Close()), nil)
	equal(t, seen, "2026-01-01T01:00:00+09:00")
}

func TestGoroutinesThatGiveUpWaitingLeaveThePublisherToTheOthers(t *testing.T) {
	p := open(t, millpond.Egress{Type: "drop"})
	pub := notes(p)
	var accepted atomic.Uint64
	var ended sync.WaitGroup
	for range 6 {
		ended.Add(1)
		go func() {
			defer ended.Done()
			for i := range 500 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%50)*time.Microsecond)
				n, _ := pub.PublishMany(ctx, make([]note, 3))
				accepted.Add(uint64(n))
				cancel()
			}
		}()
	}
	ended.Wait()
	is(t, pub.TryPublish(note{}), nil)
	equal(t, must(p.Shutdown(t.Context())).Egress[0].Delivered, accepted.Load()+1)
}
