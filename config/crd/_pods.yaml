---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: pods.
spec:
  group: ""
  names:
    kind: Pod
    listKind: PodList
    plural: pods
    singular: pod
  scope: Namespaced
  versions:
  - name: ""
    schema:
      openAPIV3Schema:
        description: Pod is the little that is kept of a pod. It never changes once
          made.
        type: object
    served: true
    storage: true
