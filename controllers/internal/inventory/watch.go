package inventory

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch

const (
	unfinished = "status.phase!=Succeeded,status.phase!=Failed"
	pageSize   = 500
)

// podWatch feeds the pods that match one selector into the inventory.
type podWatch struct {
	stop   context.CancelFunc
	synced func() bool
}

func (p *Pods) watch(namespace, selector string) *podWatch {
	ctx, cancel := context.WithCancel(p.ctx)
	w := &podWatch{stop: cancel}
	put := func(object any) {
		if pod, ok := object.(*Pod); ok {
			p.put(pod, w)
		}
	}
	remove := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			p.remove(name.Namespace, name.Name, w)
		}
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: listWatch(p.client.Pods(namespace), selector),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: put, UpdateFunc: func(_, object any) { put(object) }, DeleteFunc: remove},
		Transform: func(object any) (any, error) {
			if full, ok := object.(*corev1.Pod); ok {
				return trim(full), nil
			}
			return object, nil
		},
	})
	w.synced = informer.HasSynced
	go func() {
		informer.RunWithContext(ctx)
		for _, object := range store.List() {
			remove(object)
		}
	}()
	return w
}

func listWatch(client corev1client.PodInterface, selector string) *cache.ListWatch {
	return &cache.ListWatch{
		// Where the API server cannot stream a list, trimming page by page keeps the whole
		// pods from being in memory together. The informer's own options would turn paging off.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			list := &metav1.List{}
			for {
				page, err := client.List(ctx, metav1.ListOptions{LabelSelector: selector, FieldSelector: unfinished, Limit: pageSize, Continue: list.Continue})
				if err != nil {
					return nil, err
				}
				for i := range page.Items {
					list.Items = append(list.Items, runtime.RawExtension{Object: trim(&page.Items[i])})
				}
				if list.ListMeta = page.ListMeta; list.Continue == "" {
					return list, nil
				}
			}
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector, options.FieldSelector = selector, unfinished
			return client.Watch(ctx, options)
		},
	}
}
