apiVersion: loopcar.io/v1alpha1
kind: LoopPolicy
metadata:
  name: demo
spec:
  threads:
    workers: 1
  traffic:
    outbound:
      enabled: true
