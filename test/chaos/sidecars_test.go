//go:build chaos && linux

package chaos

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/weirmq/weir/test/harness"
)

// stage is how far an upgrade has come.
type stage int

const (
	released stage = iota
	upgraded
	everythingOn
)

// sidecar is one of three. The first has an embedded store, and the others share Redis. The last is never killed.
type sidecar struct {
	*harness.Sidecar
	store string // the keys of its section in proxy.yaml
	// ways lead to each cluster, and are this sidecar's alone. The last has none, so that it meets the network's faults as they are.
	ways [2]*harness.Relay
}

func (s *system) startSidecars() {
	embedded := s.newDisk(spareBytes)
	for i := range 3 {
		own := &sidecar{Sidecar: harness.NewSidecar(s.t, s.clusters[primary], harness.SidecarOptions{Policies: map[string]string{"chaos.yaml": policy(released, 0)}})}
		own.Name, own.Path = fmt.Sprint("sidecar ", i+1), harness.ReleasedBinary(s.t)
		if i == 0 {
			own.DataDir = filepath.Join(embedded, "data")
		} else {
			own.store = fmt.Sprintf("namespace: chaos, redis: {url: '%s', lease: 2s}, ", s.redis.sentinel.URL)
		}
		if i < 2 {
			own.ways = [2]*harness.Relay{harness.StartRelay(s.t, s.clusters[primary]), harness.StartRelay(s.t, s.clusters[standby])}
		}
		s.configure(own, released)
		own.Launch()
		s.sidecars = append(s.sidecars, own)
	}
	s.awaitSidecars()
	s.disks = append(s.disks, disk{embedded, spareBytes, s.sidecars[0].Process})
}

func (s *system) awaitSidecars() {
	for _, own := range s.sidecars {
		own.WaitReady()
	}
}

// configure writes the proxy.yaml of a stage.
func (s *system) configure(own *sidecar, at stage) {
	brokers := func(side int) string {
		addrs := s.clusters[side].Bootstrap()
		if own.ways[side] != nil {
			addrs = own.ways[side].Bootstrap()
		}
		return fmt.Sprintf("brokers: ['%s']", strings.Join(addrs, "', '"))
	}
	sasl := fmt.Sprintf("mechanism: PLAIN, username: %s, password: %s", sidecarUser, login(sidecarUser).Password)
	config := fmt.Sprintf("listen: %s\nadmin: %s\ndata_dir: %s\npolicies: policies\nshutdown_grace: 300ms\nsasl: {users_file: %s}\n",
		own.Addr, own.Admin, own.DataDir, s.usersFile)
	store := own.store + "max_bytes: 10GiB"
	switch at {
	case released:
		config += fmt.Sprintf("upstream: {%s, sasl: {%s}}\n", brokers(primary), sasl)
	case upgraded:
		config += fmt.Sprintf("upstream: {%s, sasl: {%s}, shared_credential: true}\n", brokers(primary), sasl)
	case everythingOn:
		config += fmt.Sprintf("upstream: {%s, sasl: {%[3]s, as_client: true}, standby: {%[2]s, sasl: {%[3]s, as_client: true}}}\n", brokers(primary), brokers(standby), sasl)
		config += fmt.Sprintf("schema_registry: {url: '%s'}\n", s.registry.URL)
		store += ", key_file: " + s.keyFile
	}
	harness.WriteFile(s.t, own.ConfigFile, config+"store: {"+store+"}\n")
}

const baseline = "baseline:\n  - {topics: ['*'], acks: all}\n"

// policy returns one of a few policies that all keep the same promises. No rule names [bareTopic].
func policy(at stage, variant int) string {
	rules := []string{
		spoolTopic + "], on_exhausted: spool",
		dedupeTopic + "], on_exhausted: spool, dedupe: {header: " + idHeader + "}",
		lettersTopic + ", " + txnTopic + "], on_exhausted: dead_letter",
	}
	if at == everythingOn {
		rules = append(rules, keyedTopic+"], on_exhausted: spool", fmt.Sprintf(
			"%s], records: {schema: registry}, on_invalid: dead_letter, consumer: {groups: [%s], retry: {after: [1s], topic: %s}}", typedTopic, retryGroup, retryTopic))
	}
	text := "team: chaos\nrules:\n"
	for _, rule := range rules {
		text += fmt.Sprintf("  - {topics: [%s, retry: {attempts: %d, backoff: 50ms, deadline: %dms}}\n", rule, 10-3*(variant%3), 1500-500*(variant%3))
	}
	return text
}
