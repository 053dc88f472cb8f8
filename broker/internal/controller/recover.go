package controller

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
)

// Recover lets the voter whose locked data folder is dir form a controller by itself, and
// returns the metadata that it will go on with. The other voters get their votes back as
// they return with empty folders.
func Recover(dir string, log *slog.Logger) (*meta.Image, error) {
	raw, err := os.ReadFile(filepath.Join(dir, identityFile))
	if err != nil {
		return nil, fmt.Errorf("%s is not a broker's data folder: %w", dir, err)
	}
	id, err := decodeIdentity(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, identityFile), err)
	}
	f, err := openFolder(Options{ID: id.Broker, DataDir: dir, Logger: log})
	if err != nil {
		return nil, err
	}
	config := raftConfig(id.Broker, log)
	files, err := openStore(dir, config.Logger)
	if err != nil {
		return nil, err
	}
	state := &salvager{fsm: &fsm{folder: f, fail: func(error) {}}, survivor: id.Broker}
	state.image.set(meta.Empty(id.Broker, nil))
	_, transport := raft.NewInmemTransport(server(id.Broker).Address)
	err = raft.RecoverCluster(config, state, files, files, files.snapshots, transport, raft.Configuration{Servers: []raft.Server{server(id.Broker)}})
	if err == nil {
		err = files.markRegistered(id.Epoch) // a salvaged Image makes up for what an older store has missed
	}
	err = errors.Join(err, files.Close())
	if err != nil {
		return nil, fmt.Errorf("cannot recover from %s, which must be a voter's folder: %w", dir, err)
	}
	return state.salvaged, f.learn(state.salvaged)
}

// salvager replays Raft's log, and hands back a snapshot of the salvaged Image.
type salvager struct {
	*fsm
	survivor int32
	salvaged *meta.Image
}

func (s *salvager) Snapshot() (raft.FSMSnapshot, error) {
	img := s.image.get()
	if s.broken == nil && !slices.Contains(img.Voters, s.survivor) {
		return nil, fmt.Errorf("broker %d is not among the voters %v", s.survivor, img.Voters)
	}
	s.salvaged = decide.Salvage(img, s.survivor, meta.NewUUID)
	return snapshot{s.salvaged}, s.broken
}
