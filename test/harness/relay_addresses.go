package harness

import (
	"net"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func mayHoldAddresses(key kmsg.Key) bool {
	return key == kmsg.Metadata || key == kmsg.FindCoordinator || key == kmsg.DescribeCluster || key == kmsg.Produce || key == kmsg.Fetch
}

// redirect points the broker addresses in a response at the relay, and reports whether it had any.
func (r *Relay) redirect(response kmsg.Response) (changed bool) {
	redirect := func(host *string, port *int32) {
		if *port > 0 {
			addr, _ := net.ResolveTCPAddr("tcp", r.addrFor(net.JoinHostPort(*host, strconv.Itoa(int(*port)))))
			*host, *port, changed = addr.IP.String(), int32(addr.Port), true
		}
	}
	switch response := response.(type) {
	case *kmsg.MetadataResponse:
		for i := range response.Brokers {
			redirect(&response.Brokers[i].Host, &response.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		redirect(&response.Host, &response.Port)
		for i := range response.Coordinators {
			redirect(&response.Coordinators[i].Host, &response.Coordinators[i].Port)
		}
	case *kmsg.DescribeClusterResponse:
		for i := range response.Brokers {
			redirect(&response.Brokers[i].Host, &response.Brokers[i].Port)
		}
	case *kmsg.ProduceResponse:
		for i := range response.Brokers {
			redirect(&response.Brokers[i].Host, &response.Brokers[i].Port)
		}
	case *kmsg.FetchResponse:
		for i := range response.Brokers {
			redirect(&response.Brokers[i].Host, &response.Brokers[i].Port)
		}
	}
	return changed
}
