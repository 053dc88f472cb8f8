// Package e2e tests Weir as its users meet it: the real binary, real clients
// and real stores, with faults injected between them. Each file has one subject.
package e2e

import (
	"testing"

	"github.com/weirmq/weir/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
