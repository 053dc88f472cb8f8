package redis

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const (
	// maxAckLag is how many seconds a replica may be silent and still count as online. It reports once a second.
	maxAckLag = 2
	// forgetReplicaAfter is how long a replica that has gone is still needed, unless it was the last. By default
	// Sentinel promotes none that has been cut off for 300 s, and a Cluster none after 160 s.
	forgetReplicaAfter = 6 * time.Minute

	replicasRemedy = "bring the replicas back, or say how many are enough with store.redis.replicas (0 accepts loss in a failover)"
)

// replicaCount compares the replicas that are online with those that a commit needs.
type replicaCount struct {
	online, needed int
	// awaited is what WAIT asks for. WAIT counts any replica, so only waiting for all covers those that could be promoted.
	awaited int
}

// A candidate is what Sentinel or the Cluster knows of a replica.
type candidate struct{ promotable, reachable bool }

type candidates struct {
	// listed is by address. It is nil where nobody can be asked, and then any replica could be promoted.
	listed map[string]candidate
	// hidden counts those with replica-announced no. Sentinel shows nothing of them, yet may promote them.
	hidden int
}

// A census sorts the replicas that the primary lists.
type census struct {
	online   int // it has the data, and has just been heard from
	eligible int // online, and not known to be barred from promotion
	// certain is how many could certainly be promoted, or are hidden. Only those are remembered, since remembering one too many stops custody.
	certain int
	// reachable is how many could be promoted right now, whether or not they reach the primary.
	reachable int
}

func takeCensus(info serverInfo, known candidates) (c census) {
	attached, online := false, map[string]bool{} // a replica that has reconnected may be listed twice
	for i := 0; info["slave"+strconv.Itoa(i)] != ""; i++ {
		fields := map[string]string{}
		for field := range strings.SplitSeq(info["slave"+strconv.Itoa(i)], ",") {
			name, value, _ := strings.Cut(field, "=")
			fields[name] = value
		}
		if fields["port"] == "0" { // no server: a backup, such as redis-cli --rdb
			continue
		}
		attached = true
		if lag, _ := strconv.Atoi(fields["lag"]); fields["state"] == "online" && lag <= maxAckLag {
			online[net.JoinHostPort(fields["ip"], fields["port"])] = true
		}
	}
	c.online = len(online)
	unlisted := 0
	for addr := range online {
		replica, listed := known.listed[addr]
		if !listed {
			unlisted++
		}
		if replica.promotable || !listed {
			c.eligible++
		}
		if replica.promotable || known.listed == nil {
			c.certain++
		}
	}
	// A hidden replica is needed itself, or it would stand in for another.
	hidden := min(unlisted, known.hidden)
	c.certain += hidden
	c.reachable += hidden
	if attached && known.listed == nil {
		c.certain = max(c.certain, 1)
	}
	for _, replica := range known.listed {
		if replica.promotable && replica.reachable {
			c.reachable++
		}
	}
	return c
}

// count applies the default rule. remembered is the namespace's memory of its replicas, and
// failsOver says that the topology is made for failovers, so that having none is a fault.
func (c census) count(remembered int, failsOver bool) replicaCount {
	needed := max(remembered, c.reachable)
	if needed == 0 && failsOver {
		return replicaCount{online: c.online, needed: 1, awaited: c.online}
	}
	return replicaCount{online: c.eligible, needed: needed, awaited: c.online}
}

func (s *Store) countReplicas(ctx context.Context, primary *goredis.Client, info serverInfo) (replicaCount, error) {
	cfg := s.cfg.Redis
	c := takeCensus(info, s.server.candidates(ctx, primary))
	// A primary that has lost its data, or was promoted early, may lack the memory.
	atLeast := 0
	if s.sawReplica.Load() {
		atLeast = 1
	}
	remembered, err := replicasScript.Run(ctx, primary, s.keys, c.certain, atLeast, info["master_replid"], info["master_replid2"],
		forgetReplicaAfter.Milliseconds(), !s.isTool, s.lastFormat.Load()).Int()
	if err != nil {
		return replicaCount{}, err
	}
	if remembered > 0 {
		s.sawReplica.Store(true)
	}
	switch shown := info["connected_slaves"] != ""; {
	case cfg.Replicas >= 0 && shown:
		return replicaCount{online: c.online, needed: cfg.Replicas, awaited: cfg.Replicas}, nil
	case cfg.Replicas >= 0: // only WAIT can tell
		return replicaCount{online: cfg.Replicas, needed: cfg.Replicas, awaited: cfg.Replicas}, nil
	case !shown:
		return replicaCount{needed: max(remembered, 1)}, nil
	}
	return c.count(remembered, cfg.Cluster || cfg.SentinelMaster != ""), nil
}

func (s *Store) replicasRisk(c replicaCount) error {
	if c.online >= c.needed {
		return nil
	}
	return fmt.Errorf("redis at %s shows %d of the %d replicas that a commit needs to survive a failover; %s", s.server.name, c.online, c.needed, replicasRemedy)
}
