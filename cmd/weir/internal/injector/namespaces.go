package injector

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"github.com/weirmq/weir/cmd/weir/internal/inject"
)

type pod struct {
	inject.Pod
	Status struct {
		PodIP                 string
		InitContainerStatuses []struct {
			Name    string
			Started bool
		}
	}
}

func (p *pod) sidecarStarted() bool {
	for _, status := range p.Status.InitContainerStatuses {
		if status.Name == inject.ContainerName {
			return status.Started
		}
	}
	return false
}

// listPods returns the labelled pods that have not ended, in the namespaces that get sidecars.
func (in *injector) listPods(ctx context.Context) ([]pod, error) {
	query := url.Values{
		"labelSelector": {inject.Label + " in (true,redirect)"}, "fieldSelector": {"status.phase!=Succeeded,status.phase!=Failed"},
		"resourceVersion": {"0"}, // from the API server's cache, since etcd would read every pod of the cluster
	}
	all, err := get[struct{ Items []pod }](ctx, in.api, "/api/v1/pods?"+query.Encode())
	return slices.DeleteFunc(all.Items, func(p pod) bool { return in.checkNamespace(p.Metadata.Namespace) != nil }), err
}

// serveFleet gives each namespace that has an injected pod its files, and tells the console where the sidecars are.
func (in *injector) serveFleet(ctx context.Context, r *root) error {
	pods, err := in.listPods(ctx)
	if err != nil {
		return err
	}
	// A pod that has not started may wait for files that were deleted, as when its namespace was made anew.
	waiting := map[string][]string{}
	for _, p := range pods {
		if !p.Mounts(inject.ConfigName) && !p.Mounts(inject.PoliciesName) && !p.Mounts(inject.KeysName) {
			continue
		}
		names := waiting[p.Metadata.Namespace]
		if !p.sidecarStarted() {
			names = append(names, p.Metadata.Name)
		}
		waiting[p.Metadata.Namespace] = names
	}
	namespaces := slices.Sorted(maps.Keys(waiting))
	// Users come before files, which let a pod start. A server that is down holds no pod back, since a sidecar starts without it.
	problems := []error{in.publishSidecars(ctx, pods), in.makeUsers(ctx, r, namespaces)}
	from, err := in.goodSources(ctx)
	problems = append(problems, err)
	if from == nil {
		return errors.Join(problems...)
	}
	version := fmt.Sprintf("%x", [][32]byte{digestOf(from), digestOf(r.sidecarKeys(in.Namespace, ""))})
	for _, namespace := range namespaces {
		slices.Sort(waiting[namespace])
		problems = append(problems, once(in.written, namespace, append(waiting[namespace], version), func() error {
			return in.supply(ctx, r, namespace, from)
		}))
	}
	return errors.Join(problems...)
}

func (in *injector) supply(ctx context.Context, r *root, namespace string, from *sources) error {
	keys := files{}
	maps.Copy(keys, from.Shared)
	for name, content := range r.sidecarKeys(in.Namespace, namespace) {
		if keys[name] != nil {
			return fmt.Errorf("the Secret %s has %s, which is the name of a file of Weir's own; rename it", in.SharedSecret, name)
		}
		keys[name] = content
	}
	present, err := get[secret](ctx, in.api, secretPath(namespace, inject.KeysName))
	if err != nil && !errors.Is(err, errNotFound) {
		return err
	}
	if former := present.Data["store.key"]; former != nil && !sharesKey(former, keys["store.key"]) {
		return fmt.Errorf("%s is left as it is, since %s has none of the keys that its stored records need; "+
			"restore that Secret, or give those records up by deleting %s/%s", namespace, rootName, namespace, inject.KeysName)
	}
	// Keys come first and proxy.yaml last, since each may name what is before it.
	if err := in.api.applySecret(ctx, namespace, inject.KeysName, keys); err != nil {
		return err
	}
	if err := in.api.applyConfigMap(ctx, namespace, inject.EnvironmentName, configMap{Data: sidecarEnvironment}); err != nil {
		return err
	}
	return in.applyConfigMaps(ctx, namespace, from)
}
