package encrypted

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// An entry has two sealed parts, both under the key that its KeyID names:
//
//   - Its payload: the batch and the earlier versions as one text, bound to the entry's ID and its records' names. Each keeps its
//     length, and what encryption adds is the entry's Seal.
//   - Its error, which may quote a record. It is sealed even if empty, and anew with each update, since it also binds the
//     entry to its topic, partition, cluster and principal, and to the credential that it is sent under.

// alteredError stands for an error that fails authentication. An update leaves it unsealed, so the entry stays damaged.
const alteredError = "this entry fails authentication: it was damaged or tampered with, and is not sent"

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func payloadBinding(e *store.Entry) []byte {
	source := e.Source()
	b := append(append(append(make([]byte, 0, 48), 'p'), e.ID[:]...), source[:]...)
	b = binary.AppendVarint(binary.AppendVarint(b, int64(e.Records)), int64(len(e.Batch)))
	for _, v := range e.Earlier {
		b = binary.AppendVarint(binary.AppendVarint(b, int64(v.Ordinal)), int64(len(v.Batch)))
	}
	return b
}

func errorBinding(m *store.Meta) []byte {
	b := append(append(make([]byte, 0, 64), 'e'), m.ID[:]...)
	b = binary.AppendVarint(appendText(b, m.Partition.Topic), int64(m.Partition.Index))
	return appendText(appendText(appendText(b, m.Cluster), m.Principal), m.OutboxKey().Principal)
}

func sealError(k *key, m *store.Meta) {
	text := m.Error
	if room := store.MaxErrorBytes - store.SealBytes; len(text) > room {
		text = strings.ToValidUTF8(text[:room], "")
	}
	m.KeyID, m.Error = uint64(k.id), string(k.seal([]byte(text), errorBinding(m)))
}

func sealUpdate(k *key, m *store.Meta) {
	if m.Error == alteredError {
		m.KeyID = uint64(k.id)
		return
	}
	sealError(k, m)
}

// buffers hold one commit's sealed payloads. Allocating those anew costs more than encrypting them.
type buffers []*wire.Buffer

func (b *buffers) take(size int) []byte {
	*b = append(*b, wire.NewBuffer(size))
	return (*b)[len(*b)-1].B
}

func (b *buffers) release() {
	for _, buffer := range *b {
		buffer.Release()
	}
}

func sealEntries(k *key, entries []store.Entry, memory *buffers) []store.Entry {
	sealed := slices.Clone(entries)
	for i := range sealed {
		e := &sealed[i]
		if e.Error == alteredError { // these are other records, from an import
			e.Error = ""
		}
		sealError(k, &e.Meta)
		plain := e.Batch
		if len(e.Earlier) > 0 {
			plain, e.Earlier = join(e), slices.Clone(e.Earlier)
		}
		e.Seal = divide(k.sealInto(memory.take(len(plain)+store.SealBytes), plain, payloadBinding(e)), e)
	}
	return sealed
}

// join returns the entry's batch, versions and seal in new memory.
func join(e *store.Entry) []byte {
	text := append(make([]byte, 0, len(e.Batch)+int(e.EarlierBytes)+len(e.Seal)), e.Batch...)
	for _, v := range e.Earlier {
		text = append(text, v.Batch...)
	}
	return append(text, e.Seal...)
}

// divide replaces the entry's batch and versions with as many bytes of text, and returns the rest.
func divide(text []byte, e *store.Entry) []byte {
	e.Batch, text = text[:len(e.Batch)], text[len(e.Batch):]
	for i := range e.Earlier {
		v := &e.Earlier[i]
		v.Batch, text = slices.Clip(text[:len(v.Batch)]), text[len(v.Batch):]
	}
	return text
}

// openMeta decrypts an entry's error. If it cannot, the error says why.
func (k *Keys) openMeta(m *store.Meta) {
	id := KeyID(m.KeyID)
	if id == noKey {
		return
	}
	m.KeyID = 0
	key := k.find(id)
	if key == nil {
		m.Error = k.missing("this entry", id).Error()
		return
	}
	plain, authentic := key.open([]byte(m.Error), errorBinding(m))
	m.Error = string(plain)
	if !authentic {
		m.Error = alteredError
	}
}

// openEntry decrypts an entry. It fails with ErrKey or a store.DamagedEntryError, and then leaves the entry as it is.
func (k *Keys) openEntry(e *store.Entry) error {
	id := KeyID(e.KeyID)
	if id == noKey {
		return nil
	}
	key := k.find(id)
	if key == nil {
		return k.missing("entry "+e.ID.String(), id)
	}
	m := e.Meta
	k.openMeta(&m)
	plain, authentic := key.open(join(e), payloadBinding(e))
	if !authentic || m.Error == alteredError {
		return &store.DamagedEntryError{Meta: e.Meta, Err: fmt.Errorf("entry %s %w, or was tampered with: it fails authentication", e.ID, store.ErrDamaged)}
	}
	divide(plain, e)
	e.Meta, e.Batch, e.Seal = m, slices.Clip(e.Batch), nil
	return nil
}

// unreadableError lets tools treat an entry whose key is missing like a damaged one: they show why, and go on with the others.
type unreadableError struct{ error }

func (e unreadableError) Unwrap() error        { return e.error }
func (e unreadableError) Is(target error) bool { return target == store.ErrDamaged }
