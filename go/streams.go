package millpond

// #include "bridge.h"
import "C"

import (
	"context"
	"sync/atomic"
)

// Streams are the sources of a configuration, each with its processors and its open sinks.
type Streams struct {
	*callbackEnv
	handle  sharedHandle[*C.millpond_streams]
	started atomic.Bool
	ended   chan struct{} // closed once final is set
	final   Report
}

// OpenStreams opens the sinks of everything under the key streams.
func OpenStreams(config Config) (*Streams, error) {
	var ptr *C.millpond_streams
	host, err := config.build(func(c *C.millpond_config, e errorOut) { C.millpond_streams_open(c, &ptr, e) })
	if err != nil {
		return nil, err
	}
	s := &Streams{callbackEnv: host, ended: make(chan struct{})}
	s.handle.ptr, s.handle.free = ptr, func(ptr *C.millpond_streams) {
		C.millpond_streams_free(ptr)
		host.cancel()
	}
	return s, nil
}

// Run reads each source to its end, closes the sinks, and gives the final report. Call it once.
// When ctx ends it acts as [Streams.Stop], and then returns the context's error.
//
// It fails with the error of the first stream that failed, or with [ErrIncomplete]. A stop that leaves part of
// a file unread is incomplete too, and the error then wraps the context's error.
func (s *Streams) Run(ctx context.Context) (Report, error) {
	if s.started.Swap(true) {
		return s.Stats(), newError(ErrClosed, "the streams have been run or closed")
	}
	stopWatching := context.AfterFunc(ctx, s.Stop)
	var err error
	s.finish(func(ptr *C.millpond_streams) {
		err = interruptedBy(ctx, call(func(e errorOut) { C.millpond_streams_run(ptr, nil, e) }))
	})
	// The library's error has only the first cause, so the other egresses' errors are added here.
	for _, egress := range s.final.Egress {
		err = withCause(err, egress.Err)
	}
	stopped := !stopWatching()
	if stopped && err == nil {
		err = ctx.Err()
	} else if stopped {
		err = withCause(err, ctx.Err())
	}
	return s.Stats(), err
}

func (s *Streams) finish(last func(*C.millpond_streams)) {
	s.handle.use(func(ptr *C.millpond_streams) {
		last(ptr)
		s.final = s.Stats()
		s.handle.retire()
		close(s.ended)
	})
}

// Stop stops reading, and does not wait. What has been read is delivered, and then Run returns.
func (s *Streams) Stop() {
	s.handle.use(func(ptr *C.millpond_streams) { C.millpond_streams_stop(ptr) })
}

// Cancel stops reading, and gives up on what has not been delivered. The report counts the loss.
func (s *Streams) Cancel() (Report, error) {
	var err error
	s.handle.use(func(ptr *C.millpond_streams) {
		err = call(func(e errorOut) { C.millpond_streams_cancel(ptr, nil, e) })
	})
	return s.Stats(), err
}

// Stats gives the figures of all the streams together. It does not wait.
func (s *Streams) Stats() Report {
	var report *C.millpond_report
	if !s.handle.use(func(ptr *C.millpond_streams) { C.millpond_streams_stats(ptr, &report, nil) }) {
		return s.final.clone()
	}
	return takeReport(report)
}

// Close closes the sinks of streams that were never run. Otherwise it stops the run, and waits for it.
func (s *Streams) Close() error {
	if !s.started.Swap(true) {
		s.finish(func(*C.millpond_streams) {})
	}
	if C.bridge_in_callback() {
		return newError(ErrWouldDeadlock, "a callback cannot wait for streams to end; call Stop")
	}
	s.Stop()
	<-s.ended
	return nil
}
