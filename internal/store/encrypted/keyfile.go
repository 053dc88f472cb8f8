package encrypted

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/yamlfile"
)

// maxKeys bounds the keys in a file.
const maxKeys = 64

// ErrKey marks a key file that is missing, malformed or not the store's. Waiting does not cure that.
var ErrKey = errors.New("store.key_file")

// Keys are those of a key file. They never change; nil means that there is no file.
type Keys struct {
	path string
	file []*key // the first encrypts
	// dropped were in the file earlier in this run. They still decrypt, so that an edit that came too soon strands nothing.
	dropped []*key
}

// LoadKeys reads a key file: a key of 32 bytes in hex on each line. Empty lines and comments after # are skipped.
// It returns nil for the path "". No error quotes the file.
func LoadKeys(path string) (*Keys, error) {
	if path == "" {
		return nil, nil //nolint:nilnil // nil Keys are valid
	}
	text, err := yamlfile.ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %s %w; if the store has been used, restore that file, and else make one with 'weir store keygen'", ErrKey, path, err)
	}
	keys := &Keys{path: path}
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(strings.TrimPrefix(line, "\ufeff"), "#")
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		secret, err := hex.DecodeString(line)
		if err != nil || len(secret) != keyBytes {
			return nil, fmt.Errorf("%w: %s:%d is not a key; write one on each line, as %d hex digits, like 'openssl rand -hex 32'", ErrKey, path, i+1, 2*keyBytes)
		}
		if k := newKey(secret); keys.find(k.id) == nil {
			keys.file = append(keys.file, k)
		}
		if len(keys.file) > maxKeys {
			return nil, fmt.Errorf("%w: %s has more than %d keys; remove those that 'weir store keys' shows as not needed", ErrKey, path, maxKeys)
		}
	}
	if len(keys.file) == 0 {
		return nil, fmt.Errorf("%w: %s has no key; write one as %d hex digits, like 'openssl rand -hex 32'", ErrKey, path, 2*keyBytes)
	}
	return keys, nil
}

// CreateKeyFile writes a file with a new key, which only its owner can read. It leaves a file that exists as it is.
func CreateKeyFile(path string) (created bool, err error) {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	// The file gets its name only once it is whole, and a link, unlike a rename, replaces nothing.
	f, err := os.CreateTemp(filepath.Dir(path), ".key-*")
	if err != nil {
		return false, err
	}
	defer os.Remove(f.Name())
	_, err = fmt.Fprintf(f, "%x\n", randomSecret())
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return false, err
	}
	if err := os.Link(f.Name(), path); err != nil {
		return false, err
	}
	return true, fsutil.SyncDir(filepath.Dir(path))
}

// first is the key that encrypts, or nil.
func (k *Keys) first() *key {
	if k == nil {
		return nil
	}
	return k.file[0]
}

func (k *Keys) firstID() KeyID {
	if k == nil {
		return noKey
	}
	return k.file[0].id
}

// ids lists the keys of the file, in its order.
func (k *Keys) ids() (ids []KeyID) {
	if k == nil {
		return nil
	}
	for _, key := range k.file {
		ids = append(ids, key.id)
	}
	return ids
}

func (k *Keys) find(id KeyID) *key {
	if k == nil {
		return nil
	}
	for _, keys := range [...][]*key{k.file, k.dropped} {
		for _, key := range keys {
			if key.id == id {
				return key
			}
		}
	}
	return nil
}

// reload returns k itself if the file's keys are the same.
func (k *Keys) reload() (*Keys, error) {
	next, err := LoadKeys(k.path)
	if err != nil || slices.Equal(next.ids(), k.ids()) {
		return k, err
	}
	for _, earlier := range slices.Concat(k.file, k.dropped) {
		if next.find(earlier.id) == nil {
			next.dropped = append(next.dropped, earlier)
		}
	}
	return next, nil
}

// missing says that something needs one of these keys, and what to do.
func (k *Keys) missing(what string, ids ...KeyID) error {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = id.String()
	}
	wanted := strings.Join(names, " or ")
	if k == nil {
		return fmt.Errorf("%w is not set, and %s is encrypted with key %s; set it to the file that has that key. Nothing is lost", ErrKey, what, wanted)
	}
	return fmt.Errorf("%w: %s is encrypted with key %s, which %s lacks (its first is %s); add that key on a line of its own. Nothing is lost",
		ErrKey, what, wanted, k.path, k.firstID())
}
