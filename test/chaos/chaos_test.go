//go:build chaos && linux

// Package chaos upgrades real brokers and sidecars from the first release under load, turns every feature on, and runs them
// under random faults and switches, in namespaces of its own or behind relays on loopback. Then it checks the history.
// `make chaos` runs it.
package chaos

import (
	"testing"

	"github.com/weirmq/weir/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestChaos(t *testing.T) {
	harness.Need(t, "redis-server")
	harness.ReleasedBinary(t) // built here, where modules can be fetched
	plan := readPlan(t)
	site := chooseSite(t)
	if site == nil {
		return
	}

	s := startSystem(t, site, plan)
	load := startLoad(s)
	nemesis := newNemesis(load)
	v := &verdict{system: s, load: load, nemesis: nemesis, levels: newLevels(s)}
	defer v.write() // also when a client or the cluster is stuck, which is when the logs matter most
	nemesis.upgrade()
	nemesis.turnOn()
	v.levels.watch()
	v.began = s.history.Elapsed()
	nemesis.run()
	v.ended = s.history.Elapsed()
	s.waitWhole()
	load.awaitProgress()
	v.levels.sampler.stop()
	load.finish()
	s.recordEnd()
	v.judge()
}
