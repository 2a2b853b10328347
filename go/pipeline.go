package millpond

// #include "bridge.h"
import "C"

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
)

// A Pipeline is a set of egresses with their threads. Close it before the program ends, or the buffered records
// are lost. Go runs no exit handlers, so the library cannot close it for you.
type Pipeline struct {
	*callbackEnv
	handle  sharedHandle[*C.millpond_pipeline]
	layouts sync.Map // from layoutKey to *declaredLayout
	final   atomic.Pointer[Report]
}

// Open opens the sinks of the configuration's egresses, and starts their threads.
func Open(config Config) (*Pipeline, error) {
	var ptr *C.millpond_pipeline
	host, err := config.build(func(c *C.millpond_config, e errorOut) { C.millpond_pipeline_open(c, &ptr, e) })
	if err != nil {
		return nil, err
	}
	p := &Pipeline{callbackEnv: host}
	p.handle.ptr, p.handle.free = ptr, func(ptr *C.millpond_pipeline) { C.millpond_pipeline_free(ptr) }
	return p, nil
}

func (p *Pipeline) call(f func(*C.millpond_pipeline, errorOut)) (err error) {
	if !p.handle.use(func(ptr *C.millpond_pipeline) { err = call(func(e errorOut) { f(ptr, e) }) }) {
		return newError(ErrClosed, "the pipeline is closed")
	}
	return err
}

// Stats gives the report so far, and the final one after the close. It does not wait.
func (p *Pipeline) Stats() Report {
	var report *C.millpond_report
	if !p.handle.use(func(ptr *C.millpond_pipeline) { C.millpond_pipeline_stats(ptr, &report, nil) }) {
		return p.final.Load().clone()
	}
	return takeReport(report)
}

// Close is [Pipeline.Shutdown] with no deadline.
func (p *Pipeline) Close() error {
	_, err := p.Shutdown(context.Background())
	return err
}

// Shutdown stops accepting records, and writes all the records that were accepted. It gives up on a sink after
// drain_stall_seconds without progress, and on all sinks when ctx ends. Other goroutines may still be
// publishing. A second call gives the same report.
//
// It fails with [ErrIncomplete], and still gives the report, unless every record is safe.
func (p *Pipeline) Shutdown(ctx context.Context) (Report, error) {
	defer context.AfterFunc(ctx, func() { _, _ = p.Cancel() })()
	report, err := p.finish(func(ptr *C.millpond_pipeline, report **C.millpond_report, e errorOut) {
		C.millpond_pipeline_close(ptr, C.MILLPOND_FOREVER, report, e)
	})
	if err == nil && !report.Complete {
		incomplete := &Error{Status: ErrIncomplete, message: report.String()}
		for _, egress := range report.Egress {
			if egress.Err != nil {
				incomplete.Egress = cmp.Or(incomplete.Egress, egress.Name)
				incomplete.causes = append(incomplete.causes, egress.Err)
			}
		}
		err = withCause(incomplete, ctx.Err())
	}
	return report, err
}

// Cancel stops at once, and aborts the acks of all unconfirmed records. The report counts the lost records,
// which do not make Cancel fail.
func (p *Pipeline) Cancel() (Report, error) {
	return p.finish(func(ptr *C.millpond_pipeline, report **C.millpond_report, e errorOut) {
		C.millpond_pipeline_cancel(ptr, report, e)
	})
}

// finish calls stop, keeps the final report, and frees the handle. It fails only if the pipeline stays open.
func (p *Pipeline) finish(stop func(*C.millpond_pipeline, **C.millpond_report, errorOut)) (Report, error) {
	var err error
	p.handle.use(func(ptr *C.millpond_pipeline) {
		var report *C.millpond_report
		if failed := call(func(e errorOut) { stop(ptr, &report, e) }); report == nil {
			err = failed
			return
		}
		final := takeReport(report)
		p.final.CompareAndSwap(nil, &final)
		p.handle.retire()
		p.layouts.Clear()
		p.cancel()
	})
	if err != nil {
		return Report{}, err
	}
	return p.final.Load().clone(), nil
}
