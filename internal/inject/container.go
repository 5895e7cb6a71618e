package inject

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/loopcar/loopcar/api/v1alpha1"
	"github.com/loopcar/loopcar/sidecar/config"
	"github.com/loopcar/loopcar/sidecar/health"
)

const (
	netAdmin corev1.Capability = "NET_ADMIN"
	userID   int64             = 65532

	configDir  = "/etc/loopcar"
	configFile = "config.json"
	// The ServiceAccount admission plugin mounts the app's token in every container that has nothing here.
	tokenDir = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// container returns the sidecar for a pod. It has no readiness probe, which could only
// take a working app out of its Services, and no preStop hook: the kubelet stops it last.
func (s Settings) container(pod *corev1.Pod, mode v1alpha1.Mode, resources corev1.ResourceRequirements) corev1.Container {
	args := []string{"--config=" + configDir + "/" + configFile, "--pod-uid=$(POD_UID)", "--node-ips=$(NODE_IPS)"}
	if ports := probePorts(pod); len(ports) > 0 {
		args = append(args, "--probe-ports="+strings.Join(ports, ","))
	}
	return corev1.Container{
		Name:            ContainerName,
		Image:           s.Image,
		ImagePullPolicy: s.PullPolicy,
		RestartPolicy:   new(corev1.ContainerRestartPolicyAlways),
		Args:            args,
		Env:             []corev1.EnvVar{fieldEnv("POD_UID", "metadata.uid"), fieldEnv("NODE_IPS", "status.hostIPs")},
		Ports:           []corev1.ContainerPort{{Name: adminPortName, ContainerPort: config.AdminPort}},
		Resources:       resources,
		// The app waits for this probe, so it is as frequent as a probe can be.
		StartupProbe: adminProbe(health.PathReady, 1, 60),
		// A sidecar at its CPU limit answers late, and a restart would only make that worse.
		LivenessProbe:            adminProbe(health.PathLive, 5, 4),
		SecurityContext:          securityContext(mode),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		VolumeMounts: []corev1.VolumeMount{
			{Name: volumeName, MountPath: configDir, ReadOnly: true},
			{Name: volumeName, MountPath: tokenDir, ReadOnly: true},
		},
	}
}

func securityContext(mode v1alpha1.Mode) *corev1.SecurityContext {
	capabilities := &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}
	if mode == v1alpha1.ModeTransparent {
		capabilities.Add = []corev1.Capability{netAdmin}
	}
	return &corev1.SecurityContext{
		Capabilities:             capabilities,
		RunAsUser:                new(userID),
		RunAsGroup:               new(userID),
		RunAsNonRoot:             new(true),
		ReadOnlyRootFilesystem:   new(true),
		AllowPrivilegeEscalation: new(false),
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

// volume turns the annotation into a file. The kubelet refreshes it as soon as
// the pod changes, where a ConfigMap would wait for its next periodic sync.
func volume() corev1.Volume {
	return corev1.Volume{Name: volumeName, VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
		Items: []corev1.DownwardAPIVolumeFile{{
			Path:     configFile,
			FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + ConfigAnnotation + "']"},
		}},
	}}}
}

func fieldEnv(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
}

func adminProbe(path string, periodSeconds, failures int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler:     corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(config.AdminPort)}},
		PeriodSeconds:    periodSeconds,
		FailureThreshold: failures,
		TimeoutSeconds:   5,
		// A wedged sidecar ignores SIGTERM, and would hold up traffic for the pod's whole grace period.
		TerminationGracePeriodSeconds: new(int64(5)),
	}
}

// probePorts returns the ports on which the kubelet probes the app.
func probePorts(pod *corev1.Pod) []string {
	var ports []string
	for _, c := range appContainers(pod) {
		for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
			if port := probePort(c, probe); port != 0 && !slices.Contains(ports, strconv.Itoa(int(port))) {
				ports = append(ports, strconv.Itoa(int(port)))
			}
		}
	}
	return ports
}

// probePort returns 0 for a probe that dials no port.
func probePort(c *corev1.Container, probe *corev1.Probe) int32 {
	var port intstr.IntOrString
	switch {
	case probe == nil:
	case probe.HTTPGet != nil:
		port = probe.HTTPGet.Port
	case probe.TCPSocket != nil:
		port = probe.TCPSocket.Port
	case probe.GRPC != nil:
		return probe.GRPC.Port
	}
	if port.Type == intstr.Int {
		return port.IntVal
	}
	for _, p := range c.Ports {
		if p.Name == port.StrVal {
			return p.ContainerPort
		}
	}
	return 0
}
