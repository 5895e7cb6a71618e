# Settings for every pod of a namespace. A policy with a selector overrides them field by field.
apiVersion: loopcar.io/v1alpha1
kind: LoopPolicy
metadata:
  name: namespace-defaults
spec:
  connections:
    maxPerClient: 1000
  traffic:
    inbound:
      excludePorts: [9090]
