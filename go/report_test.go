package millpond_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"millpond"
)

func TestABestEffortSinkThatFailsShowsInTheStatsAndFailsNoCall(t *testing.T) {
	counting := millpond.SinkFunc(func(ctx context.Context, _ *millpond.Flush) error {
		millpond.CountWritten(ctx, 7, 1)
		return nil
	})
	broken := millpond.SinkFunc(func(context.Context, *millpond.Flush) error { return errors.New("out of ink") })
	p := open(t,
		millpond.Egress{Name: "archive", Sink: counting},
		millpond.Egress{Name: "live", Sink: broken, Options: map[string]any{"required": false, "max_age": time.Hour}},
	)
	publisher := notes(p)
	is(t, publisher.Publish(context.Background(), note{ID: 1}), nil)
	is(t, publisher.Flush(context.Background()), nil)
	for start := time.Now(); p.Stats().Egress[1].Retries == 0; time.Sleep(time.Millisecond) {
		equal(t, time.Since(start) < time.Minute, true)
	}
	stats := p.Stats()
	archive, live := stats.Egress[0], stats.Egress[1]
	equal(t, [3]any{archive.State, archive.Bytes, archive.Files}, [3]any{millpond.Healthy, uint64(7), uint64(1)})
	equal(t, live.BestEffort && live.State != millpond.Healthy && live.Err == nil, true)
	equal(t, live.LastError, "out of ink")
	equal(t, strings.Contains(stats.Prometheus(), `millpond_egress_required{egress="live"} 0`), true)
	is(t, p.Close(), nil)
}
