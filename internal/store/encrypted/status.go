package encrypted

import (
	"context"
	"maps"
	"slices"

	"github.com/weirmq/weir/internal/store"
)

// Status says which keys a store needs.
type Status struct {
	// Keys has those of the file in its order, and then any others that are needed.
	Keys []KeyStatus `json:"keys"`
	// PlainEntries are not encrypted.
	PlainEntries int64 `json:"plain_entries"`
	// KeylessSidecars counts the sidecars of the store that have no key file.
	KeylessSidecars int `json:"keyless_sidecars"`
}

// KeyStatus is one key of a Status.
type KeyStatus struct {
	ID string `json:"id"`
	// Number is its place among the keys of this sidecar's file, from 1, or 0 if it is not there.
	Number  int   `json:"number"`
	Entries int64 `json:"entries"`
	// Encrypting and Lacking count the sidecars whose files have it first, and not at all.
	Encrypting int `json:"sidecars_encrypting"`
	Lacking    int `json:"sidecars_lacking"`
	// Needed is false once it can be removed from every file.
	Needed bool `json:"needed"`
}

// Status reads the metadata of every entry.
func (s *Store) Status(ctx context.Context) (Status, error) {
	ring, err := s.readKeyring(ctx)
	if err != nil {
		return Status{}, err
	}
	file := s.keys.Load().ids()
	ring.sidecars[s.name] = sidecarNote{Keys: file}
	entries := map[KeyID]int64{}
	for _, sidecar := range ring.sidecars {
		entries[sidecar.first()] = 0
	}
	err = s.eachPage(ctx, func(page []store.Meta) error {
		for i := range page {
			entries[KeyID(page[i].KeyID)]++
		}
		return nil
	})
	if err != nil {
		return Status{}, err
	}
	status := Status{Keys: []KeyStatus{}, PlainEntries: entries[noKey], KeylessSidecars: ring.encryptingWith(noKey)}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(entries)), func(id KeyID) bool { return id == noKey || slices.Contains(file, id) })
	for _, id := range slices.Concat(file, others) {
		k := KeyStatus{ID: id.String(), Number: slices.Index(file, id) + 1, Entries: entries[id], Encrypting: ring.encryptingWith(id), Lacking: ring.lacking(id)}
		k.Needed = k.Entries > 0 || k.Encrypting > 0 || ring.keys[id].Used
		status.Keys = append(status.Keys, k)
	}
	return status, nil
}
