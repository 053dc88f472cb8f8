// Package sim tests replication and the controller's decisions together, on a made-up clock, network and disk.
// It holds only tests. The rules' tests script a cluster step by step; TestSimReplication lets a seed choose the
// steps, and then heals the cluster and demands progress.
package sim
