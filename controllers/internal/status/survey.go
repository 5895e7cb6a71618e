package status

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/controllers/internal/inventory"
	"github.com/loopcar/loopcar/internal/inject"
	"github.com/loopcar/loopcar/internal/policy"
)

// survey is one pass over a namespace. Each pod is assessed once, however many policies select it.
type survey struct {
	*reconciler
	now     time.Time
	labels  map[string]string
	set     *policy.Set
	ledger  *ledger
	tallies map[types.UID]*tally
	// desires is keyed by the names of a pod's policies, which most pods share.
	desires map[string]*desire
}

func (s *survey) run(pods []*inventory.Pod, policies []v1alpha1.LoopPolicy) {
	s.tallies, s.desires = map[types.UID]*tally{}, map[string]*desire{}
	s.ledger.turn(pods, policies)
	for i := range policies {
		s.tallies[policies[i].UID] = &tally{}
	}
	for _, pod := range pods {
		s.visit(pod)
	}
	for i := range policies {
		t := s.tallies[policies[i].UID]
		t.fault = s.faultOf(&policies[i], t)
		s.ledger.policies[policies[i].UID].advance(t)
	}
}

func (s *survey) visit(pod *inventory.Pod) {
	selecting := s.set.Select(pod.Labels)
	request := inject.Request(pod.Labels, s.labels)
	// A pod that has the sidecar counts even if its namespace has since lost the label.
	if len(selecting) == 0 || request.Reason == inject.OptedOut || pod.Sidecar == nil && (pod.Ineligible || !request.Inject()) {
		return
	}
	e := evidence{pod: pod, desire: s.desireOf(selecting), now: s.now}
	if pod.Sidecar != nil {
		e.Observation, e.writeErr = s.Collector.Observe(pod), s.WriteFailure(pod)
		e.behindFor = s.ledger.lag(e)
	}
	growth, assessed := s.ledger.growth(pod, e.Report), e.assess()
	for _, p := range selecting {
		t := s.tallies[p.UID]
		t.growth = combine(t.growth, growth, sum)
		if !pod.Leaving {
			t.add(assessed)
		}
	}
}

func (s *survey) desireOf(selecting []*v1alpha1.LoopPolicy) *desire {
	var key strings.Builder
	for _, p := range selecting {
		key.WriteString(p.Name + "/")
	}
	d := s.desires[key.String()]
	if d == nil {
		merged := policy.Merge(selecting)
		d = &desire{resources: merged.Settings.Sidecar.Resources, image: s.Settings.Image, revisions: map[v1alpha1.Mode]string{
			v1alpha1.ModeTransparent: merged.Config(v1alpha1.ModeTransparent).Revision,
			v1alpha1.ModeExplicit:    merged.Config(v1alpha1.ModeExplicit).Revision,
		}}
		d.mode, d.conflict = s.Settings.ResolveMode(merged.Settings.Traffic.Mode, s.labels)
		s.desires[key.String()] = d
	}
	return d
}

// faultOf finds what is wrong with a policy and has no pod to show it.
func (s *survey) faultOf(p *v1alpha1.LoopPolicy, t *tally) *finding {
	if err := s.set.Invalid(p.Name); err != nil {
		return new(newFinding("", v1alpha1.ReasonInvalidPolicy, "the policy is ignored until this is corrected: "+err.Error(), notApplied))
	}
	if _, conflict := s.Settings.ResolveMode(p.Spec.Traffic.Mode, s.labels); conflict != "" && t.pods.Injected == 0 {
		return new(newFinding("", v1alpha1.ReasonTransparentForbidden, conflict, notApplied))
	}
	return nil
}
