package inject

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopcar/loopcar/internal/policy"
)

// Namespace is what bears on injection in a pod's namespace.
type Namespace struct {
	Labels      map[string]string
	Policies    *policy.Set
	LimitRanges []corev1.LimitRange
	Quotas      []corev1.ResourceQuota
}

// Mutation is the webhook's answer for one pod.
type Mutation struct {
	Decision Decision
	// Patch touches only what is ours, so fields newer than our types survive it.
	Patch []Operation
	// Warnings are for whoever creates the pod.
	Warnings []string
}

// Operation is one step of a JSON patch.
type Operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// Mutate returns the change to a pod that is being created. The pod may have the
// sidecar already, being a copy or having come back after other webhooks ran;
// it ends up with exactly one, or with none if it can no longer have it.
func (s Settings) Mutate(pod *corev1.Pod, namespace Namespace) Mutation {
	m := Mutation{Decision: Decide(pod, namespace.Labels)}
	switch {
	case m.Decision.Inject():
		s.add(&m, pod, namespace)
	case m.Decision.Requested():
		m.skip(pod)
	}
	return m
}

func (s Settings) add(m *Mutation, pod *corev1.Pod, namespace Namespace) {
	merged := namespace.Policies.For(pod.Labels)
	mode, conflict := s.ResolveMode(merged.Settings.Traffic.Mode, namespace.Labels)
	if conflict != "" {
		m.Warnings = append(m.Warnings, "loopcar: "+conflict)
	}
	asked := merged.Settings.Sidecar.Resources
	container := s.container(pod, mode, s.resources(pod, asked, namespace))
	digest := sha256.Sum256(encode(container))
	rec := record{Image: s.Image, Resources: describe(asked), Digest: hex.EncodeToString(digest[:6])}

	// An unchanged digest leaves alone what later webhooks did to the container, such as naming a mirror.
	if index := sidecarIndex(pod); index < 0 {
		insert(m, "/spec/initContainers", pod.Spec.InitContainers, "0", container)
	} else if recordOf(pod).Digest != rec.Digest {
		m.Patch = append(m.Patch, Operation{"replace", fmt.Sprint("/spec/initContainers/", index), encode(container)})
	}
	if volumeIndex(pod) < 0 {
		insert(m, "/spec/volumes", pod.Spec.Volumes, "-", volume())
	}
	secrets := slices.Clone(pod.Spec.ImagePullSecrets)
	for _, name := range s.PullSecrets {
		if secret := (corev1.LocalObjectReference{Name: name}); !slices.Contains(secrets, secret) {
			insert(m, "/spec/imagePullSecrets", secrets, "-", secret)
			secrets = append(secrets, secret)
		}
	}
	m.edit("/metadata/labels", pod.Labels, map[string]string{InjectedLabel: "true"})
	m.edit("/metadata/annotations", pod.Annotations, map[string]string{
		ConfigAnnotation: merged.Config(mode).JSON,
		recordAnnotation: string(encode(rec)),
	}, SkippedAnnotation)
}

func (m *Mutation) skip(pod *corev1.Pod) {
	m.Warnings = append(m.Warnings, "loopcar: no sidecar was injected: "+m.Decision.Message)
	if index := sidecarIndex(pod); index >= 0 {
		m.Patch = append(m.Patch, Operation{Op: "remove", Path: fmt.Sprint("/spec/initContainers/", index)})
		if index := volumeIndex(pod); index >= 0 {
			m.Patch = append(m.Patch, Operation{Op: "remove", Path: fmt.Sprint("/spec/volumes/", index)})
		}
	}
	m.edit("/metadata/labels", pod.Labels, nil, InjectedLabel)
	m.edit("/metadata/annotations", pod.Annotations, map[string]string{SkippedAnnotation: m.Decision.String()}, ConfigAnnotation, recordAnnotation)
}

// insert adds an item to a list that may not exist yet.
func insert[T any](m *Mutation, path string, list []T, position string, item T) {
	if len(list) == 0 {
		m.Patch = append(m.Patch, Operation{"add", path, encode([]T{item})})
	} else {
		m.Patch = append(m.Patch, Operation{"add", path + "/" + position, encode(item)})
	}
}

// edit sets and removes keys of a map that may not exist yet.
func (m *Mutation) edit(path string, current, set map[string]string, remove ...string) {
	if len(current) == 0 && len(set) > 0 {
		m.Patch = append(m.Patch, Operation{"add", path, encode(set)})
		return
	}
	pointer := func(key string) string { return path + "/" + strings.ReplaceAll(key, "/", "~1") }
	for _, key := range slices.Sorted(maps.Keys(set)) {
		if current[key] != set[key] {
			m.Patch = append(m.Patch, Operation{"add", pointer(key), encode(set[key])})
		}
	}
	for _, key := range remove {
		if _, found := current[key]; found {
			m.Patch = append(m.Patch, Operation{Op: "remove", Path: pointer(key)})
		}
	}
}

func encode[T any](value T) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("inject: %T is not JSON: %v", value, err))
	}
	return data
}
