package injector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"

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

func (p *pod) needsFiles() bool {
	return p.Mounts(inject.ConfigName) || p.Mounts(inject.PoliciesName) || p.Mounts(inject.KeysName)
}

// namespacesAtOnce lets a change reach hundreds of namespaces in seconds, and keeps a slow one from holding up the rest.
const namespacesAtOnce = 8

// listPods returns the labelled pods that have not ended.
func (in *injector) listPods(ctx context.Context) ([]pod, error) {
	query := url.Values{
		"labelSelector": {inject.Label + " in (true,redirect)"}, "fieldSelector": {"status.phase!=Succeeded,status.phase!=Failed"},
		"resourceVersion": {"0"}, // from the API server's cache, since etcd would read every pod of the cluster
	}
	all, err := get[struct{ Items []pod }](ctx, in.api, "/api/v1/pods?"+query.Encode())
	return all.Items, err
}

// suppliedNamespaces returns those that have been given files. They are kept current without a pod too, since the next
// one starts on what it finds, and a Job may be over before a pass has seen it.
func (in *injector) suppliedNamespaces(ctx context.Context) (namespaces []string, err error) {
	type object struct{ Metadata struct{ Namespace string } }
	query := url.Values{"fieldSelector": {"metadata.name=" + inject.EnvironmentName}, "resourceVersion": {"0"}}
	all, err := get[struct{ Items []object }](ctx, in.api, "/api/v1/configmaps?"+query.Encode())
	for _, item := range all.Items {
		if in.checkNamespace(item.Metadata.Namespace) == nil {
			namespaces = append(namespaces, item.Metadata.Namespace)
		}
	}
	return namespaces, err
}

// serveFleet gives each namespace that has had an injected pod its files, and tells the console where the sidecars are.
func (in *injector) serveFleet(ctx context.Context, r *root) error {
	pods, err := in.listPods(ctx)
	if err != nil {
		return err
	}
	supplied, err := in.suppliedNamespaces(ctx)
	problems := []error{err, in.checkPods(pods)}
	pods = slices.DeleteFunc(pods, func(p pod) bool { return in.checkNamespace(p.Metadata.Namespace) != nil })
	waiting := waitingPods(supplied, pods)
	// Users come before files, which let a pod start. A server that is down holds no pod back, since a sidecar starts without it.
	problems = append(problems, in.publishSidecars(ctx, pods), in.makeUsers(ctx, r, slices.Sorted(maps.Keys(waiting))))
	from, err := in.goodSources(ctx, r)
	problems = append(problems, err)
	if from != nil {
		problems = append(problems, in.supplyAll(ctx, r, waiting, from))
	}
	return errors.Join(problems...)
}

// waitingPods has a key for each namespace that needs files, with its pods that have not started. Those may wait for
// files that were deleted, as when their namespace was made anew.
func waitingPods(supplied []string, pods []pod) map[string][]string {
	waiting := map[string][]string{}
	for _, namespace := range supplied {
		waiting[namespace] = nil
	}
	for _, p := range pods {
		if !p.needsFiles() {
			continue
		}
		names := waiting[p.Metadata.Namespace]
		if !p.sidecarStarted() {
			names = append(names, p.Metadata.Name)
		}
		waiting[p.Metadata.Namespace] = names
	}
	return waiting
}

// supplyAll begins with the namespaces in which most pods wait.
func (in *injector) supplyAll(ctx context.Context, r *root, waiting map[string][]string, from *sources) error {
	version := fmt.Sprintf("%x", [][32]byte{digestOf(from), digestOf(r.sidecarKeys(in.Namespace, ""))})
	namespaces := slices.SortedFunc(maps.Keys(waiting), func(a, b string) int { return cmp.Or(len(waiting[b])-len(waiting[a]), cmp.Compare(a, b)) })
	problems := make([]error, len(namespaces))
	var supplying errgroup.Group
	supplying.SetLimit(namespacesAtOnce)
	for i, namespace := range namespaces {
		supplying.Go(func() error {
			slices.Sort(waiting[namespace])
			problems[i] = once(&in.written, namespace, append(waiting[namespace], version), func() error { return in.supply(ctx, r, namespace, from) })
			return nil
		})
	}
	return errors.Join(supplying.Wait(), errors.Join(problems...))
}

func (in *injector) supply(ctx context.Context, r *root, namespace string, from *sources) error {
	keys, err := from.withShared(r.sidecarKeys(in.Namespace, namespace))
	if err != nil {
		return err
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
