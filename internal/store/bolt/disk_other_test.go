//go:build !linux

package bolt

import "testing"

func smallDisk(t *testing.T, _ int) string {
	t.Skip("mounting a small disk needs Linux")
	return ""
}
