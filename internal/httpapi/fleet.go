package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// maxPerName bounds the sidecars that one DNS name stands for.
	maxPerName    = 2000
	lookupTimeout = 3 * time.Second
	// staleAfter is how long a name's addresses are used while DNS fails. Later they may be somebody else's.
	staleAfter = time.Minute
)

// Fleet finds the sidecars that an operator has named, by their addresses or as dns:NAME:PORT. It is safe for concurrent use.
type Fleet struct {
	// Lookup may be changed before the first Find.
	Lookup func(ctx context.Context, name string) ([]netip.Addr, error)

	options ClientOptions
	mu      sync.Mutex // held during Find
	entries []*fleetEntry
}

// fleetEntry is one of the operator's addresses.
type fleetEntry struct {
	given   string
	name    string // "": not a DNS entry
	port    uint16
	found   time.Time
	clients []*Client
}

// LookupError says that a dns: address stands for no sidecar, or for those of an earlier lookup.
type LookupError struct {
	Address string
	Err     error
}

// NewFleet takes what NewClient takes, and dns:NAME:PORT for each address that NAME has.
func NewFleet(addresses []string, options ClientOptions) (*Fleet, error) {
	f := &Fleet{options: options, Lookup: func(ctx context.Context, name string) ([]netip.Addr, error) {
		return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	}}
	for _, address := range addresses {
		entry, err := newFleetEntry(strings.TrimSpace(address), options)
		if err != nil {
			return nil, err
		}
		f.entries = append(f.entries, entry)
	}
	return f, nil
}

func newFleetEntry(address string, options ClientOptions) (*fleetEntry, error) {
	rest, isDNS := strings.CutPrefix(address, "dns:")
	if !isDNS {
		client, err := NewClient(address, options)
		return &fleetEntry{given: address, clients: []*Client{client}}, err
	}
	name, portText, _ := net.SplitHostPort(rest)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 || name == "" || strings.Contains(name, "/") {
		return nil, fmt.Errorf("%.100q is not dns:NAME:PORT, such as dns:weir-sidecars.shop.svc:9644", address)
	}
	return &fleetEntry{given: address, name: name, port: uint16(port)}, nil
}

// Find looks the names up, and returns one client for each address. An address keeps its client from call to call.
func (f *Fleet) Find(ctx context.Context) (clients []*Client, failed []LookupError) {
	f.mu.Lock()
	defer f.mu.Unlock()
	errs := make([]error, len(f.entries))
	var lookups sync.WaitGroup
	for i, entry := range f.entries {
		if entry.name != "" {
			lookups.Go(func() { errs[i] = f.lookUp(ctx, entry) })
		}
	}
	lookups.Wait()
	seen := map[string]bool{}
	for i, entry := range f.entries {
		if errs[i] != nil {
			failed = append(failed, LookupError{entry.given, errs[i]})
		}
		for _, client := range entry.clients {
			if !seen[client.address] {
				seen[client.address] = true
				clients = append(clients, client)
			}
		}
	}
	return clients, failed
}

func (f *Fleet) lookUp(ctx context.Context, entry *fleetEntry) error {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, err := f.Lookup(ctx, entry.name)
	dns, _ := errors.AsType[*net.DNSError](err)
	switch {
	case dns != nil && dns.IsNotFound:
		err = errors.New("the name has no address; is it spelt right, and does a sidecar run?")
	case err != nil:
		err = fmt.Errorf("the name cannot be looked up: %w", err)
		if time.Since(entry.found) < staleAfter {
			return err
		}
	case len(ips) > maxPerName:
		ips, err = nil, fmt.Errorf("the name has %d addresses, and the limit is %d; use several names", len(ips), maxPerName)
	default:
		entry.found = time.Now()
	}
	former := map[string]*Client{}
	for _, client := range entry.clients {
		former[client.address] = client
	}
	entry.clients = nil
	for _, ip := range slices.Compact(slices.SortedFunc(slices.Values(ips), netip.Addr.Compare)) {
		address := netip.AddrPortFrom(ip.Unmap().WithZone(""), entry.port).String()
		client := former[address]
		if client == nil {
			client, _ = newClient(address, entry.name, f.options) // an IP address with a port is always taken
		}
		delete(former, address)
		entry.clients = append(entry.clients, client)
	}
	for _, gone := range former {
		gone.Close()
	}
	return err
}

// Close closes the connections that are not in use.
func (f *Fleet) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, entry := range f.entries {
		for _, client := range entry.clients {
			client.Close()
		}
	}
}
