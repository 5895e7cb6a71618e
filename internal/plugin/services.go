package plugin

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopcar/loopcar/sidecar/health"
)

// directoryLife keeps a live view from listing a cluster's Services at every refresh.
const directoryLife = time.Minute

// directory names addresses by their Service, as namespace/name.
type directory struct {
	names  map[netip.Addr]string
	notes  []string
	readAt time.Time
}

// cover reads the directory if a destination has no name and it is old enough.
func (d *directory) cover(ctx context.Context, c *cluster, destinations []health.Destination) {
	missing := func() bool {
		return slices.ContainsFunc(destinations, func(to health.Destination) bool { return d.names[to.Address.Addr()] == "" })
	}
	if !missing() || time.Since(d.readAt) < directoryLife {
		return
	}
	*d = directory{names: map[netip.Addr]string{}, readAt: time.Now()}
	for _, list := range []func(context.Context, string) (map[netip.Addr]string, error){c.serviceAddresses, c.endpointAddresses} {
		if !missing() {
			return
		}
		names, err := list(ctx, metav1.NamespaceAll)
		if isPermission(err) {
			names, _ = list(ctx, c.namespace)
		}
		maps.Copy(names, d.names)
		if d.names = names; err != nil && missing() {
			d.notes = append(d.notes, "some destinations may lack a name: "+err.Error())
		}
	}
}

func (c *cluster) serviceAddresses(ctx context.Context, namespace string) (map[netip.Addr]string, error) {
	names := map[netip.Addr]string{}
	list, err := c.CoreV1().Services(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return names, need(err, "list services", namespace)
	}
	for _, s := range list.Items {
		addresses := slices.Concat(s.Spec.ClusterIPs, s.Spec.ExternalIPs)
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			addresses = append(addresses, ingress.IP)
		}
		name(names, addresses, s.Namespace, s.Name)
	}
	return names, nil
}

// endpointAddresses names pods, which the clients of a headless Service dial directly.
func (c *cluster) endpointAddresses(ctx context.Context, namespace string) (map[netip.Addr]string, error) {
	names := map[netip.Addr]string{}
	list, err := c.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName})
	if err != nil {
		return names, need(err, "list endpointslices.discovery.k8s.io", namespace)
	}
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			name(names, endpoint.Addresses, slice.Namespace, slice.Labels[discoveryv1.LabelServiceName])
		}
	}
	return names, nil
}

func name(names map[netip.Addr]string, addresses []string, namespace, service string) {
	for _, text := range addresses {
		if addr, err := netip.ParseAddr(text); err == nil && names[addr] == "" {
			names[addr] = namespace + "/" + service
		}
	}
}
