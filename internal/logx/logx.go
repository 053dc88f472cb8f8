// Package logx sets up structured logs, and keeps clients from flooding them.
package logx

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"
)

// New returns a logger. format is text or json; level is debug, info, warn or error.
// Both formats quote control characters, so users' text cannot forge a line.
func New(w io.Writer, format, level string) (*slog.Logger, error) {
	var threshold slog.Level
	if err := threshold.UnmarshalText([]byte(level)); err != nil {
		return nil, fmt.Errorf("unknown log level %q: use debug, info, warn or error", level)
	}
	options := &slog.HandlerOptions{Level: threshold}
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return nil, fmt.Errorf("unknown log format %q: use text or json", format)
}

const (
	burst  = 20
	window = 10 * time.Second
)

// Limited returns a logger that writes each message at most 20 times in 10 seconds.
// The next line that passes says how many were left out. Messages must be constants.
func Limited(log *slog.Logger) *slog.Logger {
	return slog.New(limited{log.Handler(), &budgets{byMessage: map[string]*budget{}}})
}

type limited struct {
	slog.Handler
	budgets *budgets
}

type budgets struct {
	mu        sync.Mutex
	byMessage map[string]*budget
}

type budget struct {
	since            time.Time
	used, suppressed int
}

func (b *budgets) spend(message string, now time.Time) (suppressed int, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	left := b.byMessage[message]
	if left == nil {
		left = &budget{}
		b.byMessage[message] = left
	}
	if now.Sub(left.since) >= window {
		left.since, left.used = now, 0
	}
	left.used++
	if left.used > burst {
		left.suppressed++
		return 0, false
	}
	suppressed, left.suppressed = left.suppressed, 0
	return suppressed, true
}

func (l limited) Handle(ctx context.Context, r slog.Record) error {
	suppressed, ok := l.budgets.spend(r.Message, r.Time)
	if !ok {
		return nil
	}
	if suppressed > 0 {
		r = r.Clone()
		r.AddAttrs(slog.Int("suppressed", suppressed))
	}
	return l.Handler.Handle(ctx, r)
}

func (l limited) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limited{l.Handler.WithAttrs(attrs), l.budgets}
}

func (l limited) WithGroup(name string) slog.Handler {
	return limited{l.Handler.WithGroup(name), l.budgets}
}
