package millpond_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"millpond"
)

// pollingSink settles its ticket at its fourth poll, which only its own timer can cause.
type pollingSink struct {
	ticket  *millpond.Ticket
	runs    []millpond.Run
	polls   int
	failure error
}

func (p *pollingSink) Write(_ context.Context, flush *millpond.Flush) error {
	p.ticket, p.runs = flush.TakeTicket(), flush.Runs()
	return nil
}

func (p *pollingSink) Poll(context.Context) (time.Duration, error) {
	if p.polls++; p.polls < 4 {
		return time.Millisecond, nil
	}
	if p.failure != nil {
		p.ticket.Fail(p.failure)
	}
	p.ticket.Confirm()
	return 0, nil
}

func TestAPolledSinkSettlesItsTicketLater(t *testing.T) {
	for _, sink := range []*pollingSink{{}, {failure: errors.New("the tape broke")}} {
		p := open(t, millpond.Egress{Sink: sink, FlushInterval: -1})
		must(notes(p).TryPublishMany(make([]note, 2)))
		is(t, must(millpond.NewPublisher[note](p, "others")).TryPublish(note{}), nil)
		if err := p.Close(); sink.failure != nil {
			is(t, err, millpond.ErrIncomplete, "the tape broke")
		} else {
			is(t, err, nil)
			equal(t, fmt.Sprint(sink.runs), "[{0 0 2} {1 0 1}]")
		}
	}
}

func TestStoppedStreamsReadNothingMoreAndCancelledOnesFail(t *testing.T) {
	config := millpond.Config{YAML: "streams: [{input: {type: memory, messages: [a]}, output: {type: drop}}]"}
	stopped, cancelled := must(millpond.OpenStreams(config)), must(millpond.OpenStreams(config))
	stopped.Stop()
	unread, err := stopped.Run(t.Context())
	is(t, err, millpond.ErrIncomplete, "reading stopped at memory, line 1")
	equal(t, unread.Published, 0)
	equal(t, must(cancelled.Cancel()).Published, 0)
	equal(t, errOf(cancelled.Run(t.Context())) != nil, true)
	is(t, errors.Join(stopped.Close(), cancelled.Close()), nil)
}

func TestARunThatItsContextLeavesUnfinishedWrapsBothErrors(t *testing.T) {
	config := millpond.Config{YAML: "streams: [{input: {type: memory, messages: [a]}, output: {type: drop}}]"}
	streams := must(millpond.OpenStreams(config))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	streams.Stop()
	_, err := streams.Run(ended)
	is(t, err, millpond.ErrIncomplete)
	is(t, err, context.Canceled)
}

func TestCursorsCanBeMadeWhereverTheAllocatorPutsThem(t *testing.T) {
	var between []*int64
	for n := range 1000 {
		if n%3 == 0 {
			between = append(between, new(int64))
		}
		equal(t, millpond.NewCursor() != nil, true)
	}
	equal(t, len(between), 334)
}
