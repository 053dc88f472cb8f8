package encrypted

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weirmq/weir/internal/store"
)

const (
	keyBytes     = 32
	saltBytes    = 16
	counterBytes = 4
	// sealsPerSubkey keeps what one AES key encrypts far below GCM's limits, at any rate.
	sealsPerSubkey = 1 << 24
	// maxSubkeys bounds those that are kept for reading.
	maxSubkeys = 1024
)

// KeyID names a key, and tells nothing about it. The ID 0 stands for no encryption.
type KeyID uint64

const noKey KeyID = 0

func (id KeyID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// key encrypts with AES-256-GCM, and never with its secret itself. Each process draws a random salt, derives a subkey from it
// by HKDF, and counts its nonces up from 0. So no two sidecars and no two runs share a nonce, however many there are.
//
//	ciphertext | tag 16 | salt 16 | counter u32
type key struct {
	id     KeyID
	secret []byte

	writing atomic.Pointer[subkey]

	mu      sync.RWMutex
	reading map[[saltBytes]byte]cipher.AEAD
}

type subkey struct {
	salt  [saltBytes]byte
	aead  cipher.AEAD
	seals atomic.Uint64
}

func newKey(secret []byte) *key {
	k := &key{secret: secret, reading: map[[saltBytes]byte]cipher.AEAD{}}
	k.id = max(KeyID(binary.BigEndian.Uint64(k.derive("id", nil))), 1)
	k.writing.Store(k.newSubkey())
	return k
}

// must is for calls that fail only for a wrong size of key, which is a constant here.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func randomSecret() []byte {
	secret := make([]byte, keyBytes)
	_, _ = rand.Read(secret) // documented never to fail
	return secret
}

func (k *key) derive(purpose string, salt []byte) []byte {
	return must(hkdf.Key(sha256.New, k.secret, salt, "weir store "+purpose, keyBytes))
}

func (k *key) deriveAEAD(salt [saltBytes]byte) cipher.AEAD {
	return must(cipher.NewGCM(must(aes.NewCipher(k.derive("seal", salt[:])))))
}

func (k *key) newSubkey() *subkey {
	salt := [saltBytes]byte(randomSecret())
	return &subkey{salt: salt, aead: k.deriveAEAD(salt)}
}

// nextNonce returns a pair that it has never returned before.
func (k *key) nextNonce() (*subkey, uint32) {
	for {
		sub := k.writing.Load()
		if n := sub.seals.Add(1); n <= sealsPerSubkey {
			return sub, uint32(n - 1)
		}
		k.writing.CompareAndSwap(sub, k.newSubkey())
	}
}

// nonceOf returns GCM's nonce, which is the last 12 bytes of a sealed text: the end of the salt, and the counter.
func nonceOf(sealed []byte) []byte { return sealed[len(sealed)-12:] }

// seal returns new memory, store.SealBytes longer than plain. Only the same binding opens it.
func (k *key) seal(plain, binding []byte) []byte {
	return k.sealInto(make([]byte, len(plain)+store.SealBytes), plain, binding)
}

// sealInto fills and returns sealed, which has that length.
func (k *key) sealInto(sealed, plain, binding []byte) []byte {
	sub, counter := k.nextNonce()
	copy(sealed[len(sealed)-saltBytes-counterBytes:], sub.salt[:])
	binary.BigEndian.PutUint32(sealed[len(sealed)-counterBytes:], counter)
	sub.aead.Seal(sealed[:0], nonceOf(sealed), plain, binding)
	return sealed
}

// open decrypts in place, and so spoils sealed.
func (k *key) open(sealed, binding []byte) (plain []byte, authentic bool) {
	if len(sealed) < store.SealBytes {
		return nil, false
	}
	saltAt := len(sealed) - saltBytes - counterBytes
	plain, err := k.readerFor([saltBytes]byte(sealed[saltAt:])).Open(sealed[:0], nonceOf(sealed), sealed[:saltAt], binding)
	return plain, err == nil
}

func (k *key) readerFor(salt [saltBytes]byte) cipher.AEAD {
	k.mu.RLock()
	aead := k.reading[salt]
	k.mu.RUnlock()
	if aead != nil {
		return aead
	}
	aead = k.deriveAEAD(salt)
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.reading) >= maxSubkeys {
		clear(k.reading)
	}
	k.reading[salt] = aead
	return aead
}
