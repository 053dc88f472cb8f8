package fleet

import (
	"context"
	"fmt"
	"strings"

	"github.com/weirmq/weir/dlq"
)

// maxNamed bounds the sidecars, and the causes, that one message names.
const maxNamed = 5

// failuresIn lists the sidecars' failures in an error of a dlq.Client, which may be nil.
func failuresIn(err error) (failures []*dlq.SidecarError) {
	switch err := err.(type) { //nolint:errorlint // it walks the tree itself, to find all and not the first
	case *dlq.SidecarError:
		return []*dlq.SidecarError{err}
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			failures = append(failures, failuresIn(inner)...)
		}
	}
	return failures
}

// describe names the sidecars that failed alike together.
func describe(failures []*dlq.SidecarError) string {
	var causes []string
	names := map[string][]string{}
	for _, failed := range failures {
		cause := strings.TrimSuffix(failed.Err.Error(), ": "+context.Canceled.Error())
		if names[cause] == nil {
			causes = append(causes, cause)
		}
		names[cause] = append(names[cause], failed.Sidecar)
	}
	for i, cause := range causes {
		causes[i] = firstOf(names[cause], ", ") + ": " + cause
	}
	return firstOf(causes, "; ")
}

func firstOf(items []string, separator string) string {
	if len(items) <= maxNamed {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:maxNamed], separator), separator, len(items)-maxNamed)
}
