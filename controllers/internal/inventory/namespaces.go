package inventory

import (
	"context"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/internal/policy"
)

// +kubebuilder:rbac:groups=loopcar.io,resources=looppolicies,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=list;watch

// Namespaces reads namespaces and their policies from the manager's cache.
type Namespaces struct {
	cache client.Reader

	mu       sync.Mutex
	compiled map[string]compiled
}

// compiled is a policy set, with the generations that it was made from.
type compiled struct {
	generations map[types.UID]int64
	set         *policy.Set
}

// NewNamespaces returns a reader of the given cache.
func NewNamespaces(cache client.Reader) *Namespaces {
	return &Namespaces{cache: cache, compiled: map[string]compiled{}}
}

// Labels returns a namespace's labels, which are nil if the cache lacks it.
func (n *Namespaces) Labels(ctx context.Context, name string) (map[string]string, error) {
	var namespace corev1.Namespace
	err := n.cache.Get(ctx, client.ObjectKey{Name: name}, &namespace)
	return namespace.Labels, client.IgnoreNotFound(err)
}

// Policies returns a namespace's policies, which belong to the cache, and the
// set that exactly those make. The set is compiled again only when a spec changes.
func (n *Namespaces) Policies(ctx context.Context, name string) ([]v1alpha1.LoopPolicy, *policy.Set, error) {
	var list v1alpha1.LoopPolicyList
	if err := n.cache.List(ctx, &list, client.InNamespace(name), client.UnsafeDisableDeepCopy); err != nil {
		return nil, nil, err
	}
	generations := make(map[types.UID]int64, len(list.Items))
	for i := range list.Items {
		generations[list.Items[i].UID] = list.Items[i].Generation
	}

	n.mu.Lock()
	c, found := n.compiled[name]
	n.mu.Unlock()
	if found && maps.Equal(c.generations, generations) {
		return list.Items, c.set, nil
	}
	c = compiled{generations, policy.NewSet(list.Items)}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(generations) == 0 {
		delete(n.compiled, name)
	} else {
		n.compiled[name] = c
	}
	return list.Items, c.set, nil
}
