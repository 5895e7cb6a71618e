package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/loopcar/loopcar/internal/inject"
	"github.com/loopcar/loopcar/internal/plugin/tunnel"
)

// Each tunnel is a connection to the API server and one from there to a node.
const (
	maxAtOnce = 32
	maxKept   = 128
)

// sidecars reaches the sidecars' admin ports, and keeps tunnels for the next request.
type sidecars struct {
	config  *rest.Config
	api     rest.Interface
	timeout time.Duration

	mu   sync.Mutex
	kept map[types.UID]*tunnel.Tunnel
}

// ask runs requests against a pod's sidecar, within the timeout.
func (s *sidecars) ask(ctx context.Context, pod *corev1.Pod, requests func(context.Context, *tunnel.Tunnel) error) error {
	sidecar, ok := inject.Installed(pod)
	if !ok {
		return fmt.Errorf("pod %s has no sidecar; kubectl loopcar explain says why", pod.Name)
	}
	if err := notRunning(pod); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeout, fmt.Errorf("the sidecar did not answer within %v", s.timeout))
	defer cancel()
	t := s.take(pod.UID)
	if t == nil {
		url := s.api.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
		var err error
		if t, err = tunnel.Open(ctx, s.config, url, sidecar.AdminPort); err != nil {
			return need(err, "create pods/portforward", pod.Namespace)
		}
	}
	err := requests(ctx, t)
	if err != nil || !s.keep(pod.UID, t) {
		go t.Close()
	}
	return err
}

// fetch reads one path of a pod's sidecar.
func fetch[T any](ctx context.Context, s *sidecars, pod *corev1.Pod, path string) (answer T, err error) {
	err = s.ask(ctx, pod, func(ctx context.Context, t *tunnel.Tunnel) error { return tunnel.Get(ctx, t, path, &answer) })
	return answer, err
}

func (s *sidecars) take(uid types.UID) *tunnel.Tunnel {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.kept, uid)
	return s.kept[uid]
}

func (s *sidecars) keep(uid types.UID, t *tunnel.Tunnel) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.kept) == maxKept {
		return false
	}
	if s.kept == nil {
		s.kept = map[types.UID]*tunnel.Tunnel{}
	}
	s.kept[uid] = t
	return true
}

// keepOnly closes the tunnels to all other pods.
func (s *sidecars) keepOnly(pods []corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for uid, t := range s.kept {
		if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.UID == uid }) {
			t.Close()
			delete(s.kept, uid)
		}
	}
}

// forEach returns the result of visiting each pod, a few at a time.
func forEach[T any](pods []corev1.Pod, visit func(*corev1.Pod) T) []T {
	results := make([]T, len(pods))
	var group errgroup.Group
	group.SetLimit(maxAtOnce)
	for i := range pods {
		group.Go(func() error {
			results[i] = visit(&pods[i])
			return nil
		})
	}
	_ = group.Wait()
	return results
}

var errStarting = errors.New("the sidecar has not started yet")

// notRunning says why the pod's status rules out an answer.
func notRunning(pod *corev1.Pod) error {
	for _, status := range pod.Status.InitContainerStatuses {
		switch state := status.State; {
		case status.Name != inject.ContainerName:
		case state.Running != nil:
			return nil
		case state.Terminated != nil:
			return fmt.Errorf("the sidecar has exited with status %d (%s)", state.Terminated.ExitCode, state.Terminated.Reason)
		case state.Waiting != nil && !slices.Contains([]string{"", "PodInitializing", "ContainerCreating"}, state.Waiting.Reason):
			return fmt.Errorf("the sidecar is not running: %s", state.Waiting.Reason)
		}
	}
	return errStarting
}
