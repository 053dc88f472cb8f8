package redis

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// candidates returns what Sentinel or the Cluster knows of the primary's replicas.
func (s *server) candidates(ctx context.Context, primary *goredis.Client) candidates {
	if known := s.watched.Load(); known != nil {
		return *known
	}
	if !s.options.IsClusterMode {
		return candidates{}
	}
	nodes, err := primary.ClusterNodes(ctx).Result()
	if err != nil {
		return candidates{}
	}
	return clusterCandidates(nodes)
}

// clusterCandidates reads CLUSTER NODES, whose lines begin: ID, address@bus, flags, the primary's ID.
func clusterCandidates(nodes string) candidates {
	self, byPrimary := "", map[string]map[string]candidate{}
	for line := range strings.Lines(nodes) {
		fields := strings.Fields(line)
		if len(fields) < 4 {
			continue
		}
		flags, primary := strings.Split(fields[2], ","), fields[3]
		if slices.Contains(flags, "myself") {
			self = fields[0]
		}
		addr, _, _ := strings.Cut(fields[1], "@")
		colon := strings.LastIndexByte(addr, ':')
		if !slices.Contains(flags, "slave") || colon < 0 {
			continue
		}
		if byPrimary[primary] == nil {
			byPrimary[primary] = map[string]candidate{}
		}
		byPrimary[primary][net.JoinHostPort(addr[:colon], addr[colon+1:])] = candidate{
			promotable: !slices.Contains(flags, "nofailover"),
			reachable:  !slices.Contains(flags, "fail") && !slices.Contains(flags, "fail?"),
		}
	}
	return candidates{listed: byPrimary[self]}
}

// watchSentinels runs apart from the renewals, which a sentinel that hangs must not hold up.
func (s *server) watchSentinels(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.askSentinels(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// askSentinels takes the word of the first that responds. If none does, the last word stands.
func (s *server) askSentinels(ctx context.Context) {
	for _, sentinel := range s.sentinels {
		if known, err := askSentinel(ctx, sentinel, s.options.MasterName); err == nil {
			s.watched.Store(&known)
			return
		}
	}
}

func askSentinel(ctx context.Context, sentinel *goredis.SentinelClient, name string) (candidates, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	// The count comes first, so that a replica found in between does not pass for a hidden one.
	primary, err := sentinel.Master(ctx, name).Result()
	if err != nil {
		return candidates{}, err
	}
	replicas, err := sentinel.Replicas(ctx, name).Result()
	if err != nil {
		return candidates{}, err
	}
	count, _ := strconv.Atoi(primary["num-slaves"])
	known := candidates{listed: map[string]candidate{}, hidden: max(count-len(replicas), 0)}
	for _, replica := range replicas {
		if replica["runid"] == "" { // the sentinel has yet to read its priority
			continue
		}
		known.listed[net.JoinHostPort(replica["ip"], replica["port"])] = candidate{
			promotable: replica["slave-priority"] != "0",
			reachable:  replica["flags"] == "slave",
		}
	}
	return known, nil
}
