package auth

import "log/slog"

// Parsed returns a function that gives what parse makes of a file's present contents.
func Parsed[T any](path string, log *slog.Logger, parse func(text string) (T, error)) (func() T, error) {
	w, err := watch(log, func(contents [][]byte) (T, error) { return parse(string(contents[0])) }, path)
	return w.get, err
}
