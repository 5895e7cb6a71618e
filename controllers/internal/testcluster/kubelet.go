package testcluster

import (
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// kubelet does the downward API volume's work: it hands each changed annotation to the pod's sidecar.
type kubelet struct {
	mu       sync.Mutex
	sidecars map[types.UID]*Sidecar
	latest   map[types.UID]client.Object
}

func startKubelet(t testing.TB, config *rest.Config) *kubelet {
	k := &kubelet{sidecars: map[types.UID]*Sidecar{}, latest: map[types.UID]client.Object{}}
	pods, err := metadata.NewForConfig(config)
	Check(t, err)
	informer := metadatainformer.NewFilteredMetadataInformer(pods, corev1.SchemeGroupVersion.WithResource("pods"), "", 0, nil, nil).Informer()
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: k.sync, UpdateFunc: func(_, pod any) { k.sync(pod) }})
	Check(t, err)
	go informer.RunWithContext(t.Context())
	return k
}

func (k *kubelet) sync(object any) {
	pod, ok := object.(*metav1.PartialObjectMetadata)
	if !ok {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.latest[pod.UID] = pod
	if sidecar := k.sidecars[pod.UID]; sidecar != nil {
		sidecar.Load(pod)
	}
}

func (k *kubelet) add(pod client.Object, sidecar *Sidecar) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sidecars[pod.GetUID()] = sidecar
	if latest := k.latest[pod.GetUID()]; latest != nil {
		pod = latest
	}
	sidecar.Load(pod)
}
