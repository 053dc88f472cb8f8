package injector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/weirmq/weir/cmd/weir/internal/inject"
)

const (
	// sidecarsService is headless and has no selector, since a selector ends at its own namespace.
	sidecarsService = "weir-sidecars"
	serviceLabel    = "kubernetes.io/service-name"
	// maxSliceEndpoints is the API server's limit.
	maxSliceEndpoints = 1000
)

type endpointSlice struct {
	header
	AddressType string         `json:"addressType"`
	Endpoints   []endpoint     `json:"endpoints"`
	Ports       []endpointPort `json:"ports"`
}

type endpoint struct {
	Addresses []string  `json:"addresses"`
	TargetRef reference `json:"targetRef"`
}

type reference struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

type endpointPort struct {
	Name string `json:"name"`
	Port int    `json:"port"`
}

// sidecarSlices lists every sidecar with the chart's configuration, ready or not: one that is in trouble is the one to show.
func sidecarSlices(pods []pod) map[string]endpointSlice {
	families := map[string][]endpoint{}
	for _, p := range pods {
		if p.Status.PodIP == "" || !p.Mounts(inject.ConfigName) {
			continue
		}
		family := "IPv4"
		if strings.Contains(p.Status.PodIP, ":") {
			family = "IPv6"
		}
		families[family] = append(families[family], endpoint{[]string{p.Status.PodIP}, reference{"Pod", p.Metadata.Namespace, p.Metadata.Name}})
	}
	wanted := map[string]endpointSlice{}
	for family, endpoints := range families {
		slices.SortFunc(endpoints, func(a, b endpoint) int { return cmp.Compare(a.Addresses[0], b.Addresses[0]) })
		for i, some := range slices.Collect(slices.Chunk(endpoints, maxSliceEndpoints)) {
			name := fmt.Sprintf("%s-%s-%d", sidecarsService, strings.ToLower(family), i)
			slice := endpointSlice{newHeader("discovery.k8s.io/v1", "EndpointSlice", name), family, some, []endpointPort{{"admin", inject.AdminPort}}}
			slice.Metadata.Labels[serviceLabel] = sidecarsService
			slice.Metadata.Labels["endpointslice.kubernetes.io/managed-by"] = "weir-injector"
			wanted[name] = slice
		}
	}
	return wanted
}

// publishSidecars makes the cluster's DNS give the address of every sidecar, in whatever namespace, under one name.
func (in *injector) publishSidecars(ctx context.Context, pods []pod) error {
	path, wanted := "/apis/discovery.k8s.io/v1/namespaces/"+in.Namespace+"/endpointslices", sidecarSlices(pods)
	present, err := get[struct{ Items []endpointSlice }](ctx, in.api, path+"?labelSelector="+url.QueryEscape(serviceLabel+"="+sidecarsService))
	if err != nil {
		return err
	}
	var problems []error
	for _, slice := range present.Items {
		name := slice.Metadata.Name
		if _, needed := wanted[name]; !needed {
			_, err := in.api.call(ctx, http.MethodDelete, path+"/"+name, "", nil)
			problems = append(problems, err)
		} else if digestOf(slice.Endpoints) == digestOf(wanted[name].Endpoints) {
			delete(wanted, name)
		}
	}
	for name, slice := range wanted {
		problems = append(problems, apply(ctx, in.api, path+"/"+name, slice))
	}
	return errors.Join(problems...)
}
