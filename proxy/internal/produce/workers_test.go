package produce

import (
	"context"
	"slices"
	"testing"
)

func TestWorkThatWaitedIsDroppedIfItsOwnerHasEnded(t *testing.T) {
	e, w := &Engine{}, &workers{limit: 1}
	live, ending := &host{engine: e}, &host{engine: e}
	release := make(chan struct{})
	var done []string
	work := func(name string) func(context.Context) func() {
		return func(context.Context) func() {
			<-release
			done = append(done, name)
			return func() {}
		}
	}
	live.queue(w, work("first"))
	ending.queue(w, work("late"))
	live.queue(w, work("last"))
	ending.run(func() { ending.ended = true })
	close(release)
	e.running.Wait()
	if want := []string{"first", "last"}; !slices.Equal(done, want) {
		t.Errorf("got %v, want %v", done, want)
	}
}
