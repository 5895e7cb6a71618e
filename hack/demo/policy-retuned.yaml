apiVersion: loopcar.io/v1alpha1
kind: LoopPolicy
metadata:
  name: demo
spec:
  threads:
    workers: 3
  loop:
    rebuildThreshold: 256
  queues:
    maxPendingTasks: 1024
  traffic:
    outbound:
      enabled: true
