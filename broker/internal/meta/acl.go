package meta

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Wildcard as a literal resource name or a host matches all; anyUser matches every principal.
const (
	Wildcard = "*"
	anyUser  = "User:*"
)

// Resource is a thing that ACLs guard.
type Resource struct {
	Type kmsg.ACLResourceType `json:"type"`
	Name string               `json:"name"`
}

// ClusterResource stands for the cluster as a whole.
var ClusterResource = Resource{kmsg.ACLResourceTypeCluster, "kafka-cluster"}

// ACL allows or denies one operation to one principal.
type ACL struct {
	Resource
	// Prefixed extends the ACL to every name that starts with the Resource's.
	Prefixed  bool              `json:"prefixed,omitempty"`
	Principal string            `json:"principal"`
	Host      string            `json:"host"`
	Operation kmsg.ACLOperation `json:"operation"`
	Deny      bool              `json:"deny,omitempty"`
}

// Covers reports whether a is about the named resource of its type.
func (a ACL) Covers(name string) bool {
	if a.Prefixed {
		return strings.HasPrefix(name, a.Name)
	}
	return a.Name == name || a.Name == Wildcard
}

// Access is somebody's wish to do something.
type Access struct {
	// Principal is spelled as in an ACL: User:NAME.
	Principal, Host string
	Operation       kmsg.ACLOperation
}

func (a ACL) appliesTo(access Access) bool {
	if a.Principal != access.Principal && a.Principal != anyUser || a.Host != access.Host && a.Host != Wildcard {
		return false
	}
	switch op := a.Operation; {
	case op == kmsg.ACLOperationAll || op == access.Operation:
		return true
	case a.Deny:
		return false
	case access.Operation == kmsg.ACLOperationDescribe: // whoever may use a thing may see it
		return op == kmsg.ACLOperationRead || op == kmsg.ACLOperationWrite || op == kmsg.ACLOperationDelete || op == kmsg.ACLOperationAlter
	}
	return access.Operation == kmsg.ACLOperationDescribeConfigs && a.Operation == kmsg.ACLOperationAlterConfigs
}

// ACLs is an immutable set, indexed so that a check costs no more with many ACLs than with few.
type ACLs struct {
	all               []ACL // sorted
	literal, prefixed map[Resource][]ACL
	prefixLengths     []int
}

func compareACLs(a, b ACL) int {
	flag := func(set bool) int {
		if set {
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name), flag(a.Prefixed)-flag(b.Prefixed),
		cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), flag(a.Deny)-flag(b.Deny))
}

// All returns the ACLs, with those of one resource together.
func (s ACLs) All() []ACL { return s.all }

// Has reports whether the set holds exactly this ACL.
func (s ACLs) Has(a ACL) bool {
	_, found := slices.BinarySearchFunc(s.all, a, compareACLs)
	return found
}

func (s ACLs) with(added, removed []ACL) ACLs {
	gone := make(map[ACL]bool, len(removed))
	for _, a := range removed {
		gone[a] = true
	}
	all := slices.DeleteFunc(slices.Concat(s.all, added), func(a ACL) bool { return gone[a] })
	slices.SortFunc(all, compareACLs)
	next := ACLs{all: slices.Compact(all), literal: map[Resource][]ACL{}, prefixed: map[Resource][]ACL{}}
	lengths := map[int]bool{}
	for _, a := range next.all {
		if a.Prefixed {
			next.prefixed[a.Resource], lengths[len(a.Name)] = append(next.prefixed[a.Resource], a), true
		} else {
			next.literal[a.Resource] = append(next.literal[a.Resource], a)
		}
	}
	next.prefixLengths = slices.Sorted(maps.Keys(lengths))
	return next
}

// Allows reports whether access to r is allowed. A denial wins over any permission.
func (img *Image) Allows(access Access, r Resource) bool {
	if img.unguarded(access) {
		return true
	}
	var guarded, allowed, denied bool
	weigh := func(acls []ACL) {
		for _, a := range acls {
			guarded = true
			if a.appliesTo(access) {
				allowed, denied = allowed || !a.Deny, denied || a.Deny
			}
		}
	}
	weigh(img.ACLs.literal[r])
	weigh(img.ACLs.literal[Resource{r.Type, Wildcard}])
	for _, length := range img.ACLs.prefixLengths {
		if length <= len(r.Name) {
			weigh(img.ACLs.prefixed[Resource{r.Type, r.Name[:length]}])
		}
	}
	return !denied && (allowed || !guarded && img.Config.AllowIfNoACL)
}

// AllowsAny reports whether access is allowed to some resource of a type.
func (img *Image) AllowsAny(access Access, kind kmsg.ACLResourceType) bool {
	// No real resource has this name, so only ACLs for all names can be about it.
	if img.Allows(access, Resource{kind, "\x00"}) {
		return true
	}
	return slices.ContainsFunc(img.ACLs.all, func(a ACL) bool {
		return a.Type == kind && !a.Deny && a.appliesTo(access) && img.Allows(access, a.Resource)
	})
}

func (img *Image) unguarded(access Access) bool {
	return !img.Config.ACLs || slices.Contains(img.Config.SuperUsers, access.Principal)
}

// Principals is a list such as User:ann;User:bob.
type Principals []string
