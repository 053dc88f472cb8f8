package dev

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/proxy"
)

const (
	planFile       = "plan.json"
	planFormat     = 1
	defaultBrokers = 3
)

// plan keeps the brokers' addresses across restarts. Broker n is at index n-1.
type plan struct {
	Format  int          `json:"format"`
	Brokers []brokerPlan `json:"brokers"`
}

type brokerPlan struct {
	Listen     string `json:"listen"`
	PeerListen string `json:"peer_listen"`
}

// readPlan returns an empty plan for a new folder. A count of 0 takes any.
func readPlan(dir string, count int) (p plan, err error) {
	path := filepath.Join(dir, planFile)
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return plan{Format: planFormat, Brokers: make([]brokerPlan, cmp.Or(count, defaultBrokers))}, nil
	case err != nil:
		return p, err
	case json.Unmarshal(data, &p) != nil || p.Format != planFormat || len(p.Brokers) == 0:
		return p, fmt.Errorf("%s is damaged, or from a newer release of Weir: run that release, or choose another --data-dir", path)
	case count != 0 && count != len(p.Brokers):
		return p, &proxy.ConfigError{Err: fmt.Errorf("%s holds a cluster of %d: leave --brokers out, or choose another --data-dir", dir, len(p.Brokers))}
	}
	return p, nil
}

func (p plan) write(dir string) error {
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return fsutil.WriteFile(filepath.Join(dir, planFile), data)
}
