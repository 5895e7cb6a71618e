// Package status writes each LoopPolicy's status and Events. It reconciles a
// namespace at a time, since that is the scope in which policies merge:
//
//  1. survey gathers the evidence on each pod, and assess judges it;
//  2. tally sums the verdicts up for each policy, and ledger carries totals forward;
//  3. publish writes a status whose change is worth a write, and raises Events.
package status

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/controllers/internal/inventory"
	"github.com/loopcar/loopcar/controllers/internal/poll"
	"github.com/loopcar/loopcar/internal/inject"
)

const (
	// debounce gathers the changes of many pods into one pass.
	debounce = 500 * time.Millisecond
	// refresh is the longest time between passes, which is how numbers and time limits are noticed.
	refresh = 4 * time.Second
	// warmUp is how long a new leader may hold status back while it hears from the sidecars.
	warmUp = 20 * time.Second
)

var (
	statusWrites = promauto.With(metrics.Registry).NewCounter(prometheus.CounterOpts{
		Name: "loopcar_operator_status_writes_total",
		Help: "Writes of a LoopPolicy's status.",
	})
	policyReady = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "loopcar_operator_policy_ready",
		Help: "Whether a LoopPolicy's Ready condition is true. Only the leader reports it.",
	}, []string{"policy_namespace", "policy"})
)

// Sources are what status is made from.
type Sources struct {
	Settings   inject.Settings
	Namespaces *inventory.Namespaces
	Pods       *inventory.Pods
	Collector  *poll.Collector
	// WriteFailure returns why a pod's configuration could not be written, or nil.
	WriteFailure func(*inventory.Pod) error
}

type reconciler struct {
	Sources
	client   client.Client
	recorder events.EventRecorder

	mu      sync.Mutex
	began   time.Time
	ledgers map[string]*ledger
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Setup adds the status controller to the manager.
func Setup(mgr manager.Manager, sources Sources) error {
	r := &reconciler{Sources: sources, client: mgr.GetClient(), recorder: mgr.GetEventRecorder("loopcar.io/operator"), ledgers: map[string]*ledger{}}
	request := func(namespace string) reconcile.Request {
		return reconcile.Request{NamespacedName: client.ObjectKey{Name: namespace}}
	}
	return builder.ControllerManagedBy(mgr).
		Named("status").
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](debounce, refresh),
		}).
		Watches(&corev1.Namespace{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(predicate.LabelChangedPredicate{})).
		Watches(&v1alpha1.LoopPolicy{}, handler.Funcs{
			CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { q.Add(request(e.Object.GetNamespace())) },
			UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) { q.Add(request(e.ObjectNew.GetNamespace())) },
			DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { q.Add(request(e.Object.GetNamespace())) },
		}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WatchesRawSource(source.Func(func(_ context.Context, q queue) error {
			soon := func(namespace string) { q.AddAfter(request(namespace), debounce) }
			r.Pods.Subscribe(func(pod *inventory.Pod, _ bool) { soon(pod.Namespace) })
			r.Collector.OnChange(soon)
			return nil
		})).
		Complete(r)
}

// Reconcile brings the status of every policy in the namespace that the request names up to date.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	namespace := request.Name
	labels, err := r.Namespaces.Labels(ctx, namespace)
	if err != nil {
		return reconcile.Result{}, err
	}
	policies, set, err := r.Namespaces.Policies(ctx, namespace)
	if err != nil {
		return reconcile.Result{}, err
	}
	complete := r.Pods.Cover(namespace, len(policies) > 0 && labels[inject.Label] == inject.Enabled)
	s := survey{reconciler: r, now: time.Now(), labels: labels, set: set, ledger: r.ledgerOf(namespace, policies)}
	if len(policies) == 0 {
		return reconcile.Result{}, nil
	}
	pods := r.Pods.In(namespace)
	if !complete || r.warmingUp(pods) {
		return reconcile.Result{RequeueAfter: debounce}, nil
	}

	s.run(pods, policies)
	result := reconcile.Result{RequeueAfter: refresh}
	var failures []error
	for i := range policies {
		switch err := s.publish(ctx, &policies[i]); {
		case apierrors.IsConflict(err):
			result.RequeueAfter = debounce
		case client.IgnoreNotFound(err) != nil:
			failures = append(failures, err)
		}
	}
	if len(failures) > 0 {
		return reconcile.Result{}, errors.Join(failures...)
	}
	return result, nil
}

// ledgerOf returns the namespace's ledger, and forgets the policies that are gone.
func (r *reconciler) ledgerOf(namespace string, policies []v1alpha1.LoopPolicy) *ledger {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.ledgers[namespace]
	if l == nil {
		l = &ledger{opened: time.Now()}
		r.ledgers[namespace] = l
	}
	for _, entry := range l.policies {
		if !slices.ContainsFunc(policies, func(p v1alpha1.LoopPolicy) bool { return p.Name == entry.name }) {
			policyReady.DeleteLabelValues(namespace, entry.name)
		}
	}
	if len(policies) == 0 {
		delete(r.ledgers, namespace)
	}
	return l
}

// warmingUp reports whether this leader is new and has yet to hear from some
// sidecar. A status written then would show a healthy fleet as starting.
func (r *reconciler) warmingUp(pods []*inventory.Pod) bool {
	r.mu.Lock()
	if r.began.IsZero() {
		r.began = time.Now()
	}
	began := r.began
	r.mu.Unlock()
	return time.Since(began) < warmUp && slices.ContainsFunc(pods, func(pod *inventory.Pod) bool {
		return pod.Sidecar != nil && pod.Sidecar.Address.IsValid() && !pod.Leaving &&
			pod.Sidecar.RunningSince.Before(began) && r.Collector.Observe(pod) == poll.Observation{}
	})
}
