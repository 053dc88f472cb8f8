//go:build chaos && linux

package chaos

import (
	"cmp"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// host is a broker's ID, or clients for where clients, sidecars and Redis are.
type host int

const (
	clients     host = 0
	standbyHost host = brokerCount + 1 // the standby's only broker
)

func (h host) String() string {
	if h == clients {
		return "the clients"
	}
	if h == standbyHost {
		return "the standby"
	}
	return fmt.Sprintf("broker %d", h)
}

// way is one direction between two hosts.
type way struct{ from, to host }

// site is the network and the disks that a run stands on. Its faults return their cures.
type site interface {
	// place sets b's addresses, and returns how to start its binary there, given the rest of its arguments.
	place(b *broker, args []string) harness.Command
	// newDisk returns an empty folder, which holds this much if the site can fill disks.
	newDisk(bytes int64) string
	// slow adds to the time that these ways take.
	slow(ways []way, by time.Duration) func()
	// silence lets nothing pass these ways, and tells neither end.
	silence(ways []way) func()
	// reset breaks connections that are made along these ways, and new ones too.
	reset(ways []way) func()
}

// chooseSite returns nil if the run has taken place in another process.
func chooseSite(t *testing.T) site {
	if insideNamespaces(t) {
		return newNamespaces(t)
	}
	choice := cmp.Or(os.Getenv("WEIR_CHAOS_NET"), "auto")
	if choice == "relays" {
		return newRelays(t)
	}
	switch err := checkNamespaces(); {
	case choice != "auto" && choice != "namespaces":
		t.Fatalf("NET is %q: use auto, namespaces or relays", choice)
	case err == nil:
		runInNamespaces(t)
	case choice == "auto":
		t.Logf("using relays on loopback, since %v", err)
		return newRelays(t)
	default:
		t.Fatalf("%v: NET=relays runs without namespaces", err)
	}
	return nil
}
