package millpond_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"millpond"
)

// Constant garbage collection finds memory that C uses after Go has released it.
func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	go func() {
		for range time.Tick(time.Millisecond) {
			runtime.GC()
		}
	}()
	os.Exit(m.Run())
}

type note struct {
	ID   int    `millpond:"id"`
	Text string `millpond:"text"`
}

// lines is a sink, and a writer, that keeps what it gets.
type lines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lines) add(text []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text.Write(text)
}

func (l *lines) Write(_ context.Context, flush *millpond.Flush) error {
	text, err := flush.JSONLines()
	l.add(text)
	return err
}

func (l *lines) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.TrimSuffix(l.text.String(), "\n")
}

var stuck = millpond.SinkFunc(func(ctx context.Context, _ *millpond.Flush) error {
	<-ctx.Done()
	return ctx.Err()
})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func open(t *testing.T, egress ...millpond.Egress) *millpond.Pipeline {
	p := must(millpond.Open(millpond.Config{Egress: egress}))
	t.Cleanup(func() { p.Cancel() })
	return p
}

func notes(p *millpond.Pipeline) *millpond.Publisher[note] {
	return must(millpond.NewPublisher[note](p, "notes"))
}

// is checks an error's kind, which may be nil, and some words of its message.
func is(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got the error %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}
