package bolt

import (
	"errors"
	"time"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// Inspect lets look read the notes, groups and metadata of a store that nobody has open. It changes no file.
// look must call no other method that does I/O.
func Inspect(dir string, look func(store.Store) error) (err error) {
	s := &Store{dir: dir}
	s.db, err = bbolt.Open(s.indexPath(), 0o600, &bbolt.Options{Timeout: time.Second, ReadOnly: true})
	if err != nil {
		return err
	}
	return errors.Join(look(s), s.db.Close())
}
