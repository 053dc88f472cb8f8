package controller

import (
	"context"
	"sync"
	"time"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
)

const logEndsTimeout = 2 * time.Second

// recoverPartitions finds leaders for the partitions that need their logs compared.
func (a *activeController) recoverPartitions() {
	for a.term.Err() == nil {
		img := a.state()
		patience := time.Hour
		if queries := decide.LogEndQueries(img); len(queries) > 0 {
			a.queryLogEnds(img, queries)
			_ = a.commit(func(d *decide.Draft) { d.Recover(queries) })
			patience = 250 * time.Millisecond // some may have had no response
		}
		ctx, cancel := context.WithTimeout(a.term, patience)
		_, _ = a.consensus.fsm.image.await(ctx, a.term, func(now *meta.Image) bool { return now != img })
		cancel()
	}
}

// queriesFor prepares an operator's unclean election.
func (a *activeController) queriesFor(partitions []meta.PartitionID) []decide.LogEndQuery {
	img := a.state()
	var queries []decide.LogEndQuery
	for _, id := range partitions {
		if query, ok := decide.QueryFor(img, id); ok {
			queries = append(queries, query)
		}
	}
	a.queryLogEnds(img, queries)
	return queries
}

// queryLogEnds fills in the reports, with one call to each broker.
func (a *activeController) queryLogEnds(img *meta.Image, queries []decide.LogEndQuery) {
	asked := map[int32][]*decide.LogEndQuery{}
	for i := range queries {
		for _, id := range queries[i].Ask {
			asked[id] = append(asked[id], &queries[i])
		}
	}
	ctx, cancel := context.WithTimeout(a.term, logEndsTimeout)
	defer cancel()
	var calls sync.WaitGroup
	var filling sync.Mutex
	for id, list := range asked {
		calls.Go(func() {
			request := logEndsRequest{Version: img.Version}
			for _, query := range list {
				request.Partitions = append(request.Partitions, query.Partition)
			}
			response, err := rpcLogEnds.call(ctx, a.Node, id, request)
			if err != nil || len(response.Ends) != len(list) {
				return
			}
			filling.Lock()
			defer filling.Unlock()
			for i, query := range list {
				query.Reports = append(query.Reports, decide.LogEndReport{Replica: response.Broker, Log: response.Ends[i]})
			}
		})
	}
	calls.Wait()
}

func (a *activeController) balanceLeaders() {
	for last := time.Now(); pause(a.term, time.Second); {
		config := a.state().Config
		if config.AutoLeaderRebalance && time.Since(last) >= time.Duration(config.LeaderImbalanceCheck)*time.Second {
			last = time.Now()
			img := a.state()
			queries := decide.PreferredLeaderQueries(img)
			a.queryLogEnds(img, queries)
			_ = a.commit(func(d *decide.Draft) { d.PreferLeaders(queries) })
		}
	}
}
