package inject

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/loopcar/loopcar/api/v1alpha1"
)

// dimension is CPU or memory. Amounts are whole millicores or bytes, and 0 is unset.
type dimension struct {
	name   corev1.ResourceName
	scale  resource.Scale
	format resource.Format
	// floor is the least limit under which the sidecar is of any use.
	floor int64
}

var (
	cpu    = dimension{corev1.ResourceCPU, resource.Milli, resource.DecimalSI, 10}
	memory = dimension{corev1.ResourceMemory, 0, resource.BinarySI, 32 << 20}
)

func (d dimension) in(list corev1.ResourceList) int64 {
	q := list[d.name]
	return q.ScaledValue(d.scale)
}

func (d dimension) of(q *resource.Quantity, unset int64) int64 {
	if q == nil {
		return unset
	}
	return q.ScaledValue(d.scale)
}

func (d dimension) quantity(amount int64) resource.Quantity {
	q := resource.NewScaledQuantity(amount, d.scale)
	q.Format = d.format
	return *q
}

// allotment is the sidecar's share of one dimension.
type allotment struct{ request, limit int64 }

// resources returns what the policies and the installation ask for, changed as
// little as it takes for the pod to be admitted and to keep a Guaranteed class.
func (s Settings) resources(pod *corev1.Pod, asked v1alpha1.Resources, namespace Namespace) corev1.ResourceRequirements {
	out := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	set := func(d dimension, request, limit *resource.Quantity) {
		a := s.allot(d, pod, request, limit, namespace)
		if a.limit > 0 {
			out.Limits[d.name] = d.quantity(a.limit)
		}
		// Beside a limit, even a request of 0 is written: left out, it would default to the limit.
		if a.limit > 0 || a.request > 0 {
			out.Requests[d.name] = d.quantity(a.request)
		}
	}
	set(cpu, asked.Requests.CPU, asked.Limits.CPU)
	set(memory, asked.Requests.Memory, asked.Limits.Memory)
	return out
}

func (s Settings) allot(d dimension, pod *corev1.Pod, request, limit *resource.Quantity, namespace Namespace) allotment {
	bounds := boundsFor(d, pod, namespace.LimitRanges)
	fallback := d.in(s.GuaranteedResources)

	if shared := pod.Spec.Resources; shared != nil && len(shared.Requests)+len(shared.Limits) > 0 {
		// The sidecar shares the pod's resources, unless a LimitRange would fill in its own.
		if !bounds.fillsIn {
			return allotment{}
		}
		bounds.lower(d.in(shared.Limits))
		return bounds.fit(allotment{limit: cmp.Or(d.in(shared.Limits), bounds.defaultLimit, d.in(s.Resources.Limits), fallback)})
	}

	if guaranteed(pod) {
		amount := d.of(limit, max(d.of(request, 0), fallback))
		return bounds.fit(allotment{amount, amount})
	}

	a := allotment{d.of(request, d.in(s.Resources.Requests)), d.of(limit, d.in(s.Resources.Limits))}
	if quotaOn(namespace.Quotas, "requests."+d.name) || quotaOn(namespace.Quotas, d.name) {
		a.request = max(a.request, 1)
	}
	if limit == nil {
		// A quota is charged for the limit whether or not it is used, so the modest one applies.
		if quotaOn(namespace.Quotas, "limits."+d.name) {
			a.limit = min(cmp.Or(a.limit, fallback), fallback)
		}
		a.limit = cmp.Or(a.limit, bounds.defaultLimit)
		if a.limit == 0 && bounds.needsLimit {
			a.limit = fallback
		}
		if a.limit > 0 {
			a.limit = max(a.limit, a.request)
		}
	}
	return bounds.fit(a)
}

func guaranteed(pod *corev1.Pod) bool {
	return !slices.ContainsFunc(appContainers(pod), func(c *corev1.Container) bool {
		fixed := func(d dimension) bool {
			limit := d.in(c.Resources.Limits)
			return limit > 0 && limit == d.in(c.Resources.Requests)
		}
		return !fixed(cpu) || !fixed(memory)
	})
}

// quotaOn reports whether a quota tracks the resource, which every container must then state.
func quotaOn(quotas []corev1.ResourceQuota, name corev1.ResourceName) bool {
	return slices.ContainsFunc(quotas, func(q corev1.ResourceQuota) bool {
		_, found := q.Spec.Hard[name]
		return found
	})
}

// bounds is what a namespace's LimitRanges demand of the sidecar in one dimension.
type bounds struct {
	min, max, defaultLimit int64
	// ratio is the most that limit may be of request, in thousandths.
	ratio int64
	// fillsIn is whether a container must have the resource, or is given it.
	fillsIn    bool
	needsLimit bool
	// full is whether the app leaves no room under the maximum for a pod.
	full bool
}

func boundsFor(d dimension, pod *corev1.Pod, ranges []corev1.LimitRange) bounds {
	b := bounds{max: math.MaxInt64, ratio: math.MaxInt64}
	for _, r := range ranges {
		for _, item := range r.Spec.Limits {
			ratio, hasRatio := item.MaxLimitRequestRatio[d.name]
			switch item.Type {
			case corev1.LimitTypeContainer:
				b.min = max(b.min, d.in(item.Min))
				b.lower(d.in(item.Max))
				b.defaultLimit = max(b.defaultLimit, d.in(item.Default))
				b.fillsIn = b.fillsIn || hasRatio || d.in(item.DefaultRequest) > 0 || b.defaultLimit > 0
			case corev1.LimitTypePod:
				if most := d.in(item.Max); most > 0 && pod.Spec.Resources == nil {
					room := most - appLimit(d, pod)
					b.full, b.needsLimit = b.full || room < d.floor, true
					b.lower(max(room, d.floor))
				}
			default:
				continue
			}
			// A pod whose app keeps a ratio still keeps it with a sidecar that does.
			if hasRatio {
				b.ratio, b.needsLimit = min(b.ratio, max(ratio.MilliValue(), 1000)), true
			}
		}
	}
	return b
}

func (b *bounds) lower(most int64) {
	if most > 0 {
		b.max = min(b.max, most)
	}
}

func (b bounds) fit(a allotment) allotment {
	if b.full && !b.fillsIn {
		return allotment{}
	}
	a.request = max(a.request, b.min)
	if a.limit == 0 {
		return a
	}
	a.limit = min(max(a.limit, b.min), b.max)
	if b.ratio < math.MaxInt64 {
		a.request = max(a.request, (a.limit*1000+b.ratio-1)/b.ratio)
		// The API server compares in floating point, where 110 of 100 is above 1.1.
		if float64(a.limit)/float64(a.request)*1000 > float64(b.ratio) {
			a.request++
		}
	}
	a.request = min(a.request, a.limit)
	return a
}

// appLimit is the most that the app's containers may use at one time.
func appLimit(d dimension, pod *corev1.Pod) int64 {
	var running, peak int64
	ours := sidecarIndex(pod)
	for i, c := range pod.Spec.InitContainers {
		switch {
		case i == ours:
		case c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways:
			running += d.in(c.Resources.Limits)
		default:
			peak = max(peak, running+d.in(c.Resources.Limits))
		}
	}
	for _, c := range pod.Spec.Containers {
		running += d.in(c.Resources.Limits)
	}
	return max(peak, running)
}
