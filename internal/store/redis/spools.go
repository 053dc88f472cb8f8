package redis

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/store"
)

const spoolsFile = "redis-spools.json"

// spoolList is what a data folder knows, without Redis, of the outboxes that its sidecar has there. It keeps a
// sidecar that restarts from overtaking them while Redis is away, and from being pointed at another store.
// The file exists only while the list is not empty.
type spoolList struct {
	Format     int               `json:"format"`
	Server     string            `json:"server"`
	Namespace  string            `json:"namespace"`
	Session    string            `json:"session"`
	Partitions []listedPartition `json:"partitions"`
}

type listedPartition struct {
	Topic     string `json:"topic"`
	Index     int32  `json:"partition"`
	Principal string `json:"principal,omitempty"`
}

// spools keeps the file. A partition is listed before its first entry is committed, and stays until Redis shows its outbox empty.
type spools struct {
	path string

	mu      sync.Mutex
	header  spoolList
	listed  map[store.OutboxKey]bool
	sending []store.OutboxKey        // by the round that is out
	recent  map[store.OutboxKey]bool // that a reading of the outboxes which is under way may miss
}

// serverIdentity tells servers apart as far as the settings can, and holds no credentials.
func serverIdentity(cfg *Server) string {
	return fmt.Sprintf("%s/%s%d", strings.Join(cfg.Addrs, ","), strings.TrimPrefix(cfg.SentinelMaster+"/", "/"), cfg.DB)
}

func readSpoolList(dir string) (list spoolList, err error) {
	path := filepath.Join(dir, spoolsFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return list, nil
	}
	if err != nil {
		return list, err
	}
	err = json.Unmarshal(text, &list)
	if list.Format > fileVersion {
		return list, fmt.Errorf("%s has format %d: it %w", path, list.Format, store.ErrNewerFormat)
	}
	if err != nil {
		return list, fmt.Errorf("%s %w; remove it, which loses no record", path, store.ErrDamaged)
	}
	return list, nil
}

func (l spoolList) stranded(dir string) error {
	return fmt.Errorf("the new store %w yet: this sidecar has undelivered records in namespace %s of redis at %s; "+
		"put the former store settings back and run 'weir dlq drain --config FILE', or, if other sidecars of that namespace deliver them, remove %s",
		ErrUnsuitable, l.Namespace, l.Server, filepath.Join(dir, spoolsFile))
}

// CheckLeaving is for a sidecar without store.redis. It returns an error that wraps ErrUnsuitable if
// the sidecar has left outboxes in Redis. used says that it has had a Redis store at some time.
func CheckLeaving(dir string) (used bool, err error) {
	list, err := readSpoolList(dir)
	if err == nil && len(list.Partitions) > 0 {
		err = list.stranded(dir)
	}
	_, statErr := os.Stat(filepath.Join(dir, ownerFile))
	return statErr == nil, err
}

// openSpools reads the list, and makes sure that it is about this namespace.
func (s *Store) openSpools(ctx context.Context, dir, owner string) error {
	list, err := readSpoolList(dir)
	if err != nil {
		return err
	}
	header := spoolList{Format: fileVersion, Server: serverIdentity(s.cfg.Redis), Namespace: s.cfg.Namespace, Session: s.session}
	if len(list.Partitions) > 0 && list.Namespace != header.Namespace {
		return list.stranded(dir)
	}
	if len(list.Partitions) > 0 && list.Server != header.Server { // it may be the same data at a new address
		known, err := s.read(ctx, "knows", owner, list.Session)
		if err != nil || len(known) == 0 {
			return errors.Join(list.stranded(dir), err)
		}
	}
	s.spools = &spools{path: filepath.Join(dir, spoolsFile), header: header, listed: map[store.OutboxKey]bool{}, recent: map[store.OutboxKey]bool{}}
	for _, p := range list.Partitions {
		s.spools.listed[store.OutboxKey{Partition: store.Partition{Topic: p.Topic, Index: p.Index}, Principal: p.Principal}] = true
	}
	if len(list.Partitions) > 0 && list.Server != header.Server {
		return s.spools.write(s.spools.listed)
	}
	return nil
}

func (f *spools) partitions() []store.OutboxKey {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.listed))
}

// setSending lists the partitions of a round before it is sent. It is called with none once the round has its outcome.
func (f *spools) setSending(partitions []store.OutboxKey) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sending = partitions
	for _, p := range partitions {
		f.recent[p] = true
	}
	if !slices.ContainsFunc(partitions, func(p store.OutboxKey) bool { return !f.listed[p] }) {
		return nil
	}
	listed := maps.Clone(f.listed)
	maps.Copy(listed, f.recent)
	return f.write(listed)
}

// refresh makes the list what read finds. No two calls may overlap.
func (f *spools) refresh(read func() ([]store.Backlog, error)) error {
	f.mu.Lock()
	clear(f.recent)
	for _, p := range f.sending {
		f.recent[p] = true
	}
	f.mu.Unlock()

	backlogs, err := read()
	if err != nil {
		return nil // the list stands, and the renewals report what is wrong with Redis
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	listed := maps.Clone(f.recent)
	for _, b := range backlogs {
		parked := b.Behind && b.Principal != "" && f.listed[b.Key()] // or on its way elsewhere, and still this sidecar's to wait for
		if b.Live > 0 && b.Records > 0 || parked {
			listed[b.Key()] = true
		}
	}
	if maps.Equal(listed, f.listed) {
		return nil
	}
	return f.write(listed)
}

func (f *spools) write(listed map[store.OutboxKey]bool) error {
	f.listed = listed
	if len(listed) == 0 {
		err := os.Remove(f.path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	list := f.header
	for p := range listed {
		list.Partitions = append(list.Partitions, listedPartition{Topic: p.Partition.Topic, Index: p.Partition.Index, Principal: p.Principal})
	}
	slices.SortFunc(list.Partitions, func(a, b listedPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index), cmp.Compare(a.Principal, b.Principal))
	})
	text, err := json.Marshal(list)
	if err != nil {
		return err
	}
	return fsutil.WriteFile(f.path, text)
}

// listSending and refreshSpools only warn, since the records themselves are safe without the list.
func (s *Store) listSending(requests []*request) {
	if s.isTool {
		return
	}
	var partitions []store.OutboxKey
	for _, r := range requests {
		partitions = append(partitions, r.outboxes...)
	}
	s.warnOfSpools(s.spools.setSending(partitions))
}

func (s *Store) refreshSpools(ctx context.Context) {
	s.spoolsRefresh.Lock()
	defer s.spoolsRefresh.Unlock()
	ctx, cancel := context.WithTimeout(ctx, s.renewalTimeout())
	defer cancel()
	s.warnOfSpools(s.spools.refresh(func() ([]store.Backlog, error) { return s.Outboxes(ctx) }))
}

func (s *Store) warnOfSpools(err error) {
	if err != nil {
		s.log.Warn("cannot record in data_dir which outboxes are in redis; a restart while redis is away could overtake them", "error", err)
	}
}
