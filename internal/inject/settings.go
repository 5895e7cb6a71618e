package inject

import (
	"errors"
	"flag"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"
)

// Settings are the choices that an installation makes for every sidecar.
type Settings struct {
	Image       string
	PullPolicy  corev1.PullPolicy
	PullSecrets []string
	// Resources apply where no policy sets others.
	Resources corev1.ResourceRequirements
	// GuaranteedResources are both request and limit in a Guaranteed pod, and the limit that a quota demands.
	GuaranteedResources corev1.ResourceList
	// DefaultPodSecurity is what the cluster enforces in a namespace with no Pod Security label.
	DefaultPodSecurity PodSecurity
}

// DefaultSettings returns the settings of an operator that is given only the image.
func DefaultSettings() Settings {
	return Settings{
		PullPolicy: corev1.PullIfNotPresent,
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("16Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("512Mi")},
		},
		GuaranteedResources: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("256Mi")},
		DefaultPodSecurity:  Privileged,
	}
}

// AddFlags binds the settings to the operator's flags.
func (s *Settings) AddFlags(flags *flag.FlagSet) {
	flags.StringVar(&s.Image, "sidecar-image", s.Image, "the `image` to inject (required)")
	flags.Func("sidecar-pull-policy", "the sidecar's image pull `policy` (default IfNotPresent)",
		oneOf(&s.PullPolicy, corev1.PullIfNotPresent, corev1.PullAlways, corev1.PullNever))
	flags.Func("sidecar-pull-secret", "the `name` of a pull Secret to add to injected pods; repeatable", func(name string) error {
		s.PullSecrets = append(s.PullSecrets, name)
		return nil
	})
	flags.Func("sidecar-resources", "the sidecar's default requests and limits, as `JSON`", func(text string) error {
		s.Resources = corev1.ResourceRequirements{}
		return yaml.UnmarshalStrict([]byte(text), &s.Resources)
	})
	flags.Func("sidecar-guaranteed-resources", "the sidecar's cpu and memory in a Guaranteed pod, as `JSON`", func(text string) error {
		return yaml.Unmarshal([]byte(text), &s.GuaranteedResources)
	})
	flags.Func("default-pod-security", "the Pod Security `level` of a namespace without the label (default privileged)",
		oneOf(&s.DefaultPodSecurity, Privileged, Baseline, Restricted))
}

func oneOf[T ~string](into *T, allowed ...T) func(string) error {
	return func(text string) error {
		if slices.Contains(allowed, T(text)) {
			*into = T(text)
			return nil
		}
		names := make([]string, len(allowed))
		for i, a := range allowed {
			names[i] = string(a)
		}
		return errors.New("must be one of " + strings.Join(names, ", "))
	}
}
