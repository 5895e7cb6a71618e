# Every field of the first release, none at its default. Later releases must
# read this file as it stands: add a new file rather than edit this one.
revision: 7f3a9c
selector:
  matchLabels: {app: db}
priority: 10
threads:
  boss: 1
  workers: 4
  chooser: RoundRobin
loop:
  rebuildThreshold: 0
  ioRatio: 70
  stallThreshold: 250ms
queues:
  maxPendingTasks: 1024
  rejection: Reject
  acceptBacklog: 512
  maxPendingConnections: 2000
  pendingTimeout: 1m30s
  writeBuffer: {low: 16384, high: 128Ki}
  maxBufferedBytes: 1.5Mi
connections:
  max: 5000
  maxPerClient: 100
  ports:
    - port: 5432
      max: 90
      maxPerClient: 30
      maxNewPerSecond: 200
      exemptCIDRs: [10.1.0.0/16, "fd00::/8"]
  connectTimeout: 2s
  idleTimeout: 12h
  halfCloseTimeout: 0s
  drainTimeout: 25s
traffic:
  mode: Transparent
  onSidecarFailure: Block
  inbound: {enabled: false, excludePorts: [9090]}
  outbound:
    enabled: true
    excludePorts: [53, 443]
    excludeCIDRs: [192.0.2.0/24]
  routes:
    - name: db
      listen: {host: 127.0.0.1, port: 6432}
      target: {host: db.example, port: 5432}
      proxyProtocol: {accept: true, send: true}
sidecar:
  logLevel: Debug
  resources:
    limits: {memory: 128Mi}
