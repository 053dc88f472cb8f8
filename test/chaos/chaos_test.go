//go:build chaos && linux

// Package chaos runs real brokers, sidecars, Redis and clients under random faults,
// in namespaces of its own or behind relays on loopback, and checks the history.
// `make chaos` runs it.
package chaos

import (
	"testing"

	"github.com/weirmq/weir/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestChaos(t *testing.T) {
	harness.Need(t, "redis-server")
	plan := readPlan(t)
	site := chooseSite(t)
	if site == nil {
		return
	}

	s := startSystem(t, site, plan)
	load, levels, nemesis := startLoad(s), watchLevels(s), newNemesis(s)
	v := &verdict{system: s, load: load, leftOut: nemesis.leftOut, levels: levels}
	defer v.write() // also when a client or the cluster is stuck, which is when the logs matter most
	v.began = s.history.Elapsed()
	v.faults = nemesis.run()
	v.ended = s.history.Elapsed()
	s.waitWhole()
	load.awaitProgress()
	levels.sampler.stop()
	load.producers.stop()
	s.replay(true)
	load.consumers.stop()
	s.recordEnd()
	v.judge()
}
