package harness

import "testing"

// Lasting lends a test to something that all of a package's tests share. That is cleaned up when they have ended.
func Lasting(t testing.TB) testing.TB { return lasting{t} }
