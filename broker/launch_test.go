package broker

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/test/harness"
)

type lineWriter func(string)

func (w lineWriter) Write(p []byte) (int, error) {
	w(string(p))
	return len(p), nil
}

// Opening a pipe that nobody writes to blocks as a dead disk does, also in files that bypass vfs.
func TestStartOnAHungDiskSaysSoAndCanBeStopped(t *testing.T) {
	dir := t.TempDir()
	pipe := filepath.Join(dir, "identity.json")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	logger := slog.New(slog.NewTextHandler(lineWriter(func(line string) {
		if strings.Contains(line, "waiting for the disk") && strings.Contains(line, "controller's files") && strings.Contains(line, dir) {
			stop()
		}
	}), nil))
	result := make(chan error, 1)
	go func() {
		_, err := Start(ctx, Config{Listen: "127.0.0.1:0", DataDir: dir, Logger: logger, Settings: map[string]string{"broker.disk.timeout.ms": "1000"}})
		result <- err
	}()
	select {
	case err := <-result:
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("the start gave %v", err)
		}
	case <-time.After(30 * time.Second):
		t.Fatalf("the start is stuck, and its context says %v", ctx.Err())
	}

	if err := os.WriteFile(pipe, nil, 0o600); err != nil { // the disk responds
		t.Fatal(err)
	}
	awaitFreeFolder(t, dir)
}

func TestRunWithoutALoggerStopsWhenItCannotHandOver(t *testing.T) {
	peers, probes := map[int32]string{0: harness.FreeAddr(t), 1: harness.FreeAddr(t)}, harness.FreeAddr(t)
	config := func(id int32) Config {
		return Config{ID: id, Listen: "127.0.0.1:0", PeerListen: peers[id], Peers: peers, DataDir: t.TempDir()}
	}
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	result, first := make(chan error, 1), config(0)
	go func() { result <- Run(ctx, first, probes) }()
	other, err := Start(ctx, config(1))
	if err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the broker to be ready", func() bool {
		resp, err := http.Get("http://" + probes + "/readyz")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	})
	// Once both have applied a change, each knows of the other.
	err = other.node.EnsureTopic(ctx, meta.NewTopic{Name: "payments", Partitions: 1, ReplicationFactor: -1})
	if err := errors.Join(err, other.Close()); err != nil {
		t.Fatal(err)
	}
	stop()
	if err := <-result; err != nil {
		t.Fatal(err)
	}
}
