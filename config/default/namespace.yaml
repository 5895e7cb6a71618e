apiVersion: v1
kind: Namespace
metadata:
  name: loopcar-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
