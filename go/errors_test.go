package millpond_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"millpond"
)

func details(t *testing.T, err error) *millpond.Error {
	t.Helper()
	var e *millpond.Error
	if !errors.As(err, &e) {
		t.Fatalf("%v is not a millpond.Error", err)
	}
	return e
}

func TestAnErrorWrapsTheSinksOwnAndNoOtherOfTheSameText(t *testing.T) {
	passing, lasting := errors.New("no route"), errors.New("no route")
	var retried bool
	p := open(t, millpond.Egress{Name: "flaky", Sink: millpond.SinkFunc(func(context.Context, *millpond.Flush) error {
		if retried = !retried; retried {
			return errors.Join(passing, millpond.ErrTransient)
		}
		return nil
	})}, millpond.Egress{Name: "broken", Sink: millpond.SinkFunc(func(context.Context, *millpond.Flush) error { return lasting })})
	pub := notes(p)
	is(t, pub.Publish(t.Context(), note{}), nil)
	flushed := pub.Flush(t.Context())
	published := pub.Publish(t.Context(), note{})
	report, closed := p.Shutdown(t.Context())
	for _, err := range []error{flushed, published, closed, report.Egress[1].Err} {
		is(t, err, lasting)
		equal(t, errors.Is(err, passing), false)
		equal(t, details(t, err).Egress, "broken")
	}
	equal(t, details(t, closed).Status, millpond.ErrIncomplete)
}

func TestAFailedCommitGivesItsOwnErrorBack(t *testing.T) {
	gone := errors.New("the offset is gone")
	is(t, millpond.NewAck(millpond.AckHooks{Commit: func() error { return gone }}).Commit(), gone)
}

func TestAWrongSettingHasItsKeyFileAndLine(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pipeline.yaml")
	is(t, os.WriteFile(file, []byte("egress:\n  - type: drop\n    batch_size: many\n"), 0o600), nil)
	e := details(t, errOf(millpond.Open(millpond.Config{File: file})))
	equal(t, [4]any{e.Status, e.Key, e.File, e.Line}, [4]any{millpond.ErrConfig, "egress.0.batch_size", file, 3})
}

type logged struct{ *lines }

func (l logged) Write(text []byte) (int, error) { l.add(text); return len(text), nil }

func TestASinkThatNotesProgressIsNotStalledAndItsMessagesReachTheLogger(t *testing.T) {
	var messages lines
	slow := millpond.SinkFunc(func(ctx context.Context, _ *millpond.Flush) error {
		done := make(chan struct{})
		go func() {
			defer close(done)
			millpond.Log(ctx, slog.LevelError, "the link is slow")
			for start := time.Now(); time.Since(start) < 1500*time.Millisecond; time.Sleep(5 * time.Millisecond) {
				millpond.NoteProgress(ctx)
			}
		}()
		<-done
		return nil
	})
	p := must(millpond.Open(millpond.Config{
		Egress: []millpond.Egress{{Name: "up", Sink: slow}}, Set: map[string]any{"batching.drain_stall_seconds": 0.7},
		Logger: slog.New(slog.NewTextHandler(logged{&messages}, nil)),
	}))
	is(t, errors.Join(notes(p).Publish(t.Context(), note{}), p.Close()), nil)
	if want := `level=WARN msg="millpond: egress \"up\": the link is slow"`; !strings.Contains(messages.String(), want) {
		t.Errorf("%s lacks %s", messages.String(), want)
	}
	millpond.NoteProgress(t.Context())
}
