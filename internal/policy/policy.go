// Package policy merges the LoopPolicies that select a pod into its settings.
// It is pure: the webhook, the controllers and the kubectl plugin all get the
// same answer from the same objects.
package policy

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/sidecar/config"
)

// Set is the policies of one namespace. It is safe for concurrent use. It and
// its results share memory with the policies, so none of them may be changed.
type Set struct {
	ranked  []entry // strongest first
	invalid map[string]error
}

type entry struct {
	policy   *v1alpha1.LoopPolicy
	selector labels.Selector
}

// NewSet ranks the policies of one namespace, and leaves out those that are invalid.
func NewSet(policies []v1alpha1.LoopPolicy) *Set {
	set := &Set{invalid: map[string]error{}}
	for i := range policies {
		p := &policies[i]
		selector, err := compile(p.Spec)
		if err != nil {
			set.invalid[p.Name] = err
			continue
		}
		set.ranked = append(set.ranked, entry{p, selector})
	}
	slices.SortFunc(set.ranked, func(a, b entry) int {
		return cmp.Or(
			cmp.Compare(b.policy.Spec.Priority, a.policy.Spec.Priority),
			cmp.Compare(b.specificity(), a.specificity()),
			cmp.Compare(a.policy.Name, b.policy.Name),
		)
	})
	return set
}

func (e entry) specificity() int {
	if e.selector.Empty() {
		return 0
	}
	return 1
}

// Invalid says why the named policy was left out, or returns nil. The CRD admits
// no such policy, but one may have been stored under another version's schema.
func (s *Set) Invalid(name string) error { return s.invalid[name] }

// Select returns the policies that select a pod with these labels, strongest first.
func (s *Set) Select(podLabels map[string]string) []*v1alpha1.LoopPolicy {
	var selected []*v1alpha1.LoopPolicy
	for _, e := range s.ranked {
		if e.selector.Matches(labels.Set(podLabels)) {
			selected = append(selected, e.policy)
		}
	}
	return selected
}

// For merges the policies that select a pod with these labels.
func (s *Set) For(podLabels map[string]string) Merged { return Merge(s.Select(podLabels)) }

// compile returns the spec's selector, provided that a sidecar would accept its settings.
func compile(spec v1alpha1.LoopPolicySpec) (labels.Selector, error) {
	if _, _, err := config.Parse(encode(file{Settings: spec.Settings}.forSidecar())); err != nil {
		return nil, err
	}
	standard := metav1.LabelSelector{MatchLabels: map[string]string{}}
	for key, value := range spec.Selector.MatchLabels {
		standard.MatchLabels[key] = string(value)
	}
	for _, r := range spec.Selector.MatchExpressions {
		requirement := metav1.LabelSelectorRequirement{Key: r.Key, Operator: r.Operator}
		for _, value := range r.Values {
			requirement.Values = append(requirement.Values, string(value))
		}
		standard.MatchExpressions = append(standard.MatchExpressions, requirement)
	}
	selector, err := metav1.LabelSelectorAsSelector(&standard)
	if err != nil {
		return nil, fmt.Errorf("selector: %w", err)
	}
	return selector, nil
}
