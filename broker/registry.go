package broker

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// registry remembers what one run of a broker registers, so that it can be taken back.
type registry struct {
	prometheus.Registerer

	mu         sync.Mutex
	registered []prometheus.Collector
}

func newRegistry(into prometheus.Registerer) *registry {
	if into == nil {
		into = prometheus.NewRegistry()
	}
	return &registry{Registerer: into}
}

func (r *registry) Register(c prometheus.Collector) error {
	if err := r.Registerer.Register(c); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.registered = append(r.registered, c)
	return nil
}

func (r *registry) MustRegister(collectors ...prometheus.Collector) {
	for _, c := range collectors {
		if err := r.Register(c); err != nil {
			panic(err)
		}
	}
}

func (r *registry) unregisterAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.registered {
		r.Unregister(c)
	}
}
