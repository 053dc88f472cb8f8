package upstream

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// firstLocalID is far above anything that a cluster, counting from 0, hands out.
const firstLocalID = 1 << 62

// GrantIdempotentWrite is the remedy when the cluster denies producer IDs.
const GrantIdempotentWrite = "grant the sidecar's principal Write on any topic or, before Kafka 2.8, IDEMPOTENT_WRITE on the cluster (kafka-acls --operation IdempotentWrite --cluster)"

// IssuedLocally reports whether a producer ID came from LocalProducerID, on any sidecar.
func IssuedLocally(producerID int64) bool { return producerID >= firstLocalID }

// LocalProducerID makes up a producer ID for a client that asks during an
// outage. It is random, so that sidecars need not agree on anything.
func LocalProducerID() int64 {
	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	return firstLocalID | int64(binary.BigEndian.Uint64(random[:])>>2)
}

// NewProducerID asks the cluster for a producer ID. A broker that has just
// started needs a moment to get its block of IDs, which is waited for.
func (c *Cluster) NewProducerID(ctx context.Context) (id int64, epoch int16, err error) {
	for pause := 10 * time.Millisecond; ; pause *= 2 {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionTimeoutMillis = -1
		response, err := c.Request(ctx, AnyBroker, req)
		if err != nil {
			return -1, -1, fmt.Errorf("asking for a producer ID: %w", err)
		}
		resp := response.(*kmsg.InitProducerIDResponse)
		err = kerr.ErrorForCode(resp.ErrorCode)
		if err == nil {
			return resp.ProducerID, resp.ProducerEpoch, nil
		}
		if errors.Is(err, kerr.ClusterAuthorizationFailed) {
			c.noisy.Error("the cluster denies producer IDs to the sidecar, which needs them for every write under a rule", "mend", GrantIdempotentWrite)
			return -1, -1, fmt.Errorf("asking for a producer ID: %w; %s", err, GrantIdempotentWrite)
		}
		if !kerr.IsRetriable(err) || pause > time.Second || !sleep(ctx, pause, nil) {
			c.lastGood.Store(nil)
			return -1, -1, fmt.Errorf("asking for a producer ID: %w", err)
		}
	}
}
