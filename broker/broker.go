// Package broker runs one node of a replicated cluster that speaks the Kafka protocol.
package broker

import (
	"context"
	"errors"
)

// Broker is a running node.
type Broker struct{}

// Start returns once the broker has joined its cluster and serves clients. That takes a majority of the
// controller's voters, so the brokers of one process must be started concurrently. ctx bounds only the start.
func Start(ctx context.Context, cfg Config) (*Broker, error) {
	return nil, errors.New("the broker is not assembled yet")
}

// Addr is the host:port that clients are told to use.
func (b *Broker) Addr() string { return "" }

// Failed delivers the error that makes it unsafe for the broker to go on. The caller should then Close it.
func (b *Broker) Failed() <-chan error { return nil }

// HandOver moves leadership to other brokers, as far as that is possible before ctx ends. Call it before Close,
// unless the whole cluster is stopping.
func (b *Broker) HandOver(ctx context.Context) error { return nil }

// Close stops serving, makes the logs durable, and frees the ports and the folder.
func (b *Broker) Close() error { return nil }
