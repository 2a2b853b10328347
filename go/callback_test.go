package millpond_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"millpond"
)

func TestPredicatesAndRoutersSeeTheRecord(t *testing.T) {
	dir := t.TempDir()
	p := open(t, millpond.Egress{
		Type: "jsonl", Path: dir + "/", FlushInterval: 1500 * time.Microsecond,
		Predicate:  func(r *millpond.Record) bool { id, _ := r.Number("id"); return id > 1 && r.Table() == "notes" },
		PathRouter: func(r *millpond.Record) (string, bool) { return r.Get("text").(string), r.Get("id") != int64(3) },
	})
	must(notes(p).PublishMany(t.Context(), []note{{1, "a"}, {2, "b"}, {3, "c"}}))
	report := must(p.Shutdown(t.Context()))
	equal(t, [2]uint64{report.Unrouted, report.Egress[0].Dropped}, [2]uint64{1, 1})
	equal(t, string(must(os.ReadFile(must(filepath.Glob(dir + "/b/*"))[0]))), `{"id":2,"text":"b"}`+"\n")
}

func TestAPanicInACallbackBecomesAnError(t *testing.T) {
	p := open(t, millpond.Egress{Type: "drop", Predicate: func(*millpond.Record) bool { panic("boom") }})
	is(t, notes(p).TryPublish(note{}), millpond.ErrPanic, "boom")
	for _, egress := range []millpond.Egress{
		{Sink: millpond.SinkFunc(func(context.Context, *millpond.Flush) error { panic("boom") })},
		{Type: "jsonl", Path: t.TempDir() + "/", PathRouter: func(*millpond.Record) (string, bool) { panic("boom") }},
	} {
		p := open(t, egress)
		is(t, notes(p).TryPublish(note{}), nil)
		is(t, p.Close(), millpond.ErrIncomplete)
		is(t, p.Stats().Egress[0].Err, millpond.ErrPanic, "boom")
	}
	ack := millpond.NewAck(millpond.AckHooks{Commit: func() error { panic("boom") }, Abort: func(error) { panic("again") }})
	is(t, ack.Commit(), millpond.ErrPanic, "boom")
}

func TestATransientErrorIsRetriedAndAFatalOneComesBackAsItself(t *testing.T) {
	fatal, calls := errors.New("no such bucket"), 0
	p := open(t, millpond.Egress{Sink: millpond.SinkFunc(func(_ context.Context, flush *millpond.Flush) error {
		ticket := flush.TakeTicket()
		switch calls++; calls {
		case 1:
			return fmt.Errorf("busy: %w", millpond.ErrTransient)
		case 2:
			go ticket.Confirm()
			return nil
		}
		return fatal
	})})
	pub := notes(p)
	is(t, errors.Join(pub.TryPublish(note{}), pub.Flush(t.Context()), pub.TryPublish(note{})), nil)
	is(t, pub.Flush(t.Context()), fatal)
	is(t, p.Close(), fatal)
	equal(t, p.Stats().Egress[0].Delivered, 1)
}

// holder confirms only when it is told to.
type holder struct {
	tickets []*millpond.Ticket
	last    chan *millpond.Flush
	closed  chan struct{}
}

func (h *holder) Write(_ context.Context, flush *millpond.Flush) error {
	ticket := flush.TakeTicket()
	ticket.Reject(errors.New("too odd"), []byte("raw"))
	ticket.Discard(1)
	h.tickets = append(h.tickets, ticket)
	h.last <- flush
	return nil
}

func (h *holder) Sync(context.Context) error {
	for _, ticket := range h.tickets {
		ticket.Confirm()
	}
	return nil
}

func (h *holder) Close() error { close(h.closed); return nil }

func TestASinkRejectsRowsAndConfirmsLate(t *testing.T) {
	var rejected lines
	sink := &holder{last: make(chan *millpond.Flush, 1), closed: make(chan struct{})}
	p := must(millpond.Open(millpond.Config{
		YAML:        "egress: [{type: !host mine, flush_interval: off}]",
		Sinks:       map[string]millpond.Sink{"mine": sink},
		ErrorOutput: &millpond.Egress{Sink: &rejected},
	}))
	must(notes(p).TryPublishMany(make([]note, 5)))
	line := must(p.Shutdown(t.Context())).Egress[0]
	equal(t, [3]uint64{line.Delivered, line.DeadLettered, line.Dropped}, [3]uint64{3, 1, 1})
	equal(t, strings.Contains(rejected.String(), "too odd"), true)
	<-sink.closed
	is(t, errOf((<-sink.last).JSONLines()), millpond.ErrInvalid, "after its write")
}

type writer struct{ *lines }

func (w writer) Write(text []byte) (int, error) { w.add(text); return len(text), nil }

func TestADeadlineGivesUpOnAStuckSinkAndLogsTheLoss(t *testing.T) {
	var log lines
	p := must(millpond.Open(millpond.Config{
		Egress: []millpond.Egress{{Name: "tar", Sink: stuck}},
		Logger: slog.New(slog.NewTextHandler(writer{&log}, nil)),
	}))
	is(t, notes(p).TryPublish(note{}), nil)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	report, err := p.Shutdown(ctx)
	is(t, err, millpond.ErrIncomplete, "tar")
	is(t, err, context.DeadlineExceeded)
	equal(t, report.Egress[0].InDoubt+report.Egress[0].Lost, 1)
	equal(t, strings.Contains(log.String(), "level=WARN"), true)
}

func TestACallbackThatWouldWaitForItselfGetsAnError(t *testing.T) {
	ready, errs := make(chan *millpond.Pipeline, 1), make(chan error, 2)
	var pub *millpond.Publisher[note]
	p := open(t, millpond.Egress{
		Sink:      millpond.SinkFunc(func(context.Context, *millpond.Flush) error { errs <- (<-ready).Close(); return nil }),
		Predicate: func(*millpond.Record) bool { errs <- pub.Publish(t.Context(), note{}); return true },
	})
	ready <- p
	pub = notes(p)
	is(t, errors.Join(pub.TryPublish(note{}), pub.Flush(t.Context())), nil)
	is(t, <-errs, millpond.ErrWouldDeadlock)
	is(t, <-errs, millpond.ErrWouldDeadlock)
}

func TestAFailedCommitUndoesThoseBeforeItAndAbortsTheRest(t *testing.T) {
	var calls string
	outcomes := map[string]error{}
	ack := func(name string, err error) *millpond.Ack {
		return millpond.NewAck(millpond.AckHooks{
			Commit:  func() error { calls += "+" + name; return err },
			Abort:   func(error) { calls += "!" + name },
			Undo:    func() { calls += "-" + name },
			Settled: func(outcome error) { outcomes[name] = outcome },
		})
	}
	first := ack("a", nil)
	is(t, errOf(millpond.CompositeAck(first, first)), millpond.ErrInvalid)
	joined := must(millpond.CompositeAck(first, ack("b", errors.New("gone")), ack("c", nil)))
	is(t, joined.Commit(), millpond.ErrAborted, "gone")
	is(t, joined.Commit(), millpond.ErrInvalid, "spent")
	equal(t, calls, "+a+b!b-a!c")
	is(t, ack("d", nil).Commit(), nil)
	is(t, outcomes["a"], millpond.ErrAborted, "undone")
	is(t, outcomes["c"], millpond.ErrAborted, "gone")
	is(t, outcomes["d"], nil)
	equal(t, len(outcomes), 4)
}

func TestAnAckThatIsCollectedAborts(t *testing.T) {
	reasons := make(chan error)
	millpond.NewAck(millpond.AckHooks{Abort: func(reason error) { reasons <- reason }})
	is(t, <-reasons, millpond.ErrAborted)
}

func TestACursorPassesOnlyAnUnbrokenPrefix(t *testing.T) {
	cursor := millpond.NewCursor()
	first := cursor.Track(10)
	half := must(first.Split())
	is(t, errors.Join(cursor.Track(20).Commit(), first.Commit()), nil)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	is(t, cursor.WaitBelow(ctx, 1), context.DeadlineExceeded)
	equal(t, cursor.OpenCount(), 2)
	is(t, errors.Join(half.Commit(), cursor.WaitBelow(t.Context(), 1)), nil)
	position, _ := cursor.Position()
	equal(t, position, 20)
}

func TestStreamsRunIntoAGoSink(t *testing.T) {
	var out lines
	streams := must(millpond.OpenStreams(millpond.Config{
		YAML:  "streams: [{input: {type: memory}, pipeline: {processors: [{type: json_to_arrow}]}, output: {type: !host out}}]",
		Set:   map[string]any{"streams.0.input.messages": []string{`{"a": 1}`, `{"b": 2}`}},
		Sinks: map[string]millpond.Sink{"out": &out},
	}))
	equal(t, must(streams.Run(t.Context())).Published, 2)
	equal(t, out.String(), "{\"a\": 1}\n{\"b\": 2}")
	is(t, errOf(streams.Run(t.Context())), millpond.ErrClosed)
	is(t, streams.Close(), nil)
}

func TestAWrongConfigurationNamesItsKey(t *testing.T) {
	drop := []millpond.Egress{{Type: "drop", BatchSize: 77}}
	equal(t, strings.Contains(must(millpond.Config{Egress: drop}.Check()), "batch_size: 77"), true)
	is(t, errOf(millpond.Open(millpond.Config{Egress: drop, Set: map[string]any{"batching.batchsize": 1}})), millpond.ErrConfig, "batch_size")
	is(t, errOf(millpond.Open(millpond.Config{Egress: []millpond.Egress{{}}})), millpond.ErrConfig, "egress.0", "Type or Sink")
	is(t, errOf(millpond.Open(millpond.Config{File: t.TempDir() + "/none.yaml"})), millpond.ErrConfig, "none.yaml")
}
