# Keeps PostgreSQL under its max_connections, even while the sidecar restarts.
apiVersion: loopcar.io/v1alpha1
kind: LoopPolicy
metadata:
  name: database
spec:
  selector:
    matchLabels:
      app: postgres
  connections:
    ports:
      - port: 5432
        max: 90
  queues:
    maxPendingConnections: 2000
    pendingTimeout: 30s
  traffic:
    onSidecarFailure: Block
