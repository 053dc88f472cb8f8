// Package auth holds TLS and SASL, for the side that connects and the side that
// accepts. Certificates, passwords and tokens come from files, which are looked at
// again for every new connection. No error or log line of this package holds a secret.
package auth

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
)

const maxFileSize = 4 << 20

// watched is a value made from files. A rotation is rarely atomic, so while the
// files cannot be read or do not fit together, the last good value stays in use.
type watched[T any] struct {
	paths []string
	parse func(contents [][]byte) (T, error)
	log   *slog.Logger

	mu       sync.Mutex
	contents [][]byte
	value    T
	failure  string // the last one logged
}

// watch fails if the files are not good now.
func watch[T any](log *slog.Logger, parse func([][]byte) (T, error), paths ...string) (*watched[T], error) {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	w := &watched[T]{paths: paths, parse: parse, log: log}
	_, err := w.reload()
	return w, err
}

func (w *watched[T]) get() T {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed, err := w.reload()
	switch {
	case err != nil && err.Error() != w.failure:
		w.failure = err.Error()
		w.log.Warn("cannot reload credentials; the earlier ones stay in use", "error", err)
	case changed:
		w.failure = ""
		w.log.Info("reloaded credentials", "file", w.paths[0])
	}
	return w.value
}

func (w *watched[T]) reload() (changed bool, err error) {
	contents := make([][]byte, len(w.paths))
	for i, path := range w.paths {
		contents[i], err = readFile(path)
		if err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(contents, w.contents, bytes.Equal) {
		return false, nil
	}
	value, err := w.parse(contents)
	if err != nil {
		return false, fmt.Errorf("%s: %w", strings.Join(w.paths, " and "), err)
	}
	w.contents, w.value = contents, value
	return true, nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

// Parsed returns a function that gives what parse makes of a file's present contents.
func Parsed[T any](path string, log *slog.Logger, parse func(text string) (T, error)) (func() T, error) {
	w, err := watch(log, func(contents [][]byte) (T, error) { return parse(string(contents[0])) }, path)
	return w.get, err
}

// Secret is Parsed for a file that holds one password or token. A final line break is not part of it.
func Secret(path string, log *slog.Logger) (func() string, error) {
	return Parsed(path, log, func(text string) (string, error) {
		secret := strings.TrimRight(text, "\r\n")
		if secret == "" {
			return "", errors.New("the file is empty")
		}
		return secret, nil
	})
}
