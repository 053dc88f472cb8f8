package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/httpapi"
)

var errStopped = errors.New("it was stopped, and can be run again")

// jobs are the running replays and purges. A caller who stops one by its name, and not by hanging up, still gets its last line.
type jobs struct {
	mu      sync.Mutex
	running map[string]context.CancelCauseFunc
}

type jobKey struct{}

// jobOf is "" outside a stoppable handler.
func jobOf(ctx context.Context) string {
	name, _ := ctx.Value(jobKey{}).(string)
	return name
}

func (j *jobs) stoppable(handler dlqHandler) dlqHandler {
	return func(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
		name := rand.Text()
		ctx, cancel := context.WithCancelCause(context.WithValue(ctx, jobKey{}, name))
		j.add(name, cancel)
		defer j.end(name)
		return handler(ctx, w, r, q)
	}
}

func (j *jobs) add(name string, cancel context.CancelCauseFunc) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.running == nil {
		j.running = map[string]context.CancelCauseFunc{}
	}
	j.running[name] = cancel
}

// end reports whether the job was running.
func (j *jobs) end(name string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	cancel, running := j.running[name]
	if running {
		cancel(errStopped)
		delete(j.running, name)
	}
	return running
}

// stop succeeds for a job that has ended too: its caller has that last line to read.
func (j *jobs) stop(_ context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	name := q.text("job")
	if err := q.end(); err != nil {
		return err
	}
	if name == "" {
		return fmt.Errorf("%w: give the job that a line of progress names", dlq.ErrBadRequest)
	}
	httpapi.Respond(w, struct {
		Stopped bool `json:"stopped"`
	}{j.end(name)})
	return nil
}
