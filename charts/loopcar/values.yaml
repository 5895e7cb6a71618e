operator:
  image:
    repository: localhost/loopcar-operator
    # Empty is the chart's appVersion.
    tag: ""
    # Such as sha256:...; it pins the image whatever the tag.
    digest: ""
    pullPolicy: IfNotPresent
  # Secrets in the release's namespace, as [{name: ...}].
  imagePullSecrets: []
  # Every replica answers the webhook, and one leads. With more than one, a disruption budget keeps one up.
  replicas: 2
  # Debug, Info or Error.
  logLevel: Info
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 256Mi
  podLabels: {}
  podAnnotations: {}
  # Scheduling, as in a pod's spec. The install check's pod takes the same, less affinity to other pods.
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  # Empty spreads the replicas over nodes and zones where it can.
  topologySpreadConstraints: []

sidecar:
  image:
    repository: localhost/loopcar-sidecar
    # Empty is the chart's appVersion.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # Added to each injected pod, as [{name: ...}]. Each must exist in the pod's own namespace.
  imagePullSecrets: []
  # Where no LoopPolicy sets others. The sidecar admits no more connections than fit in the memory limit.
  resources:
    requests:
      cpu: 10m
      memory: 16Mi
    limits:
      memory: 512Mi
  # Both request and limit in a Guaranteed pod, and the limit wherever a ResourceQuota counts limits.
  guaranteedResources:
    cpu: 100m
    memory: 256Mi

# The Pod Security level that the cluster enforces in a namespace without the label: privileged,
# baseline or restricted. Sidecars capture traffic only under privileged.
defaultPodSecurity: privileged

webhook:
  # While no replica answers, Fail holds back pods that ask for the sidecar, and Ignore starts them without it.
  failurePolicy: Fail
  timeoutSeconds: 10
  # The life of the certificate, which is replaced after two thirds of it. At least 30s, or 1h with cert-manager.
  certificateValidity: 8760h
  certManager:
    # Have cert-manager issue the certificate, instead of the operator.
    enabled: false
    # Such as {kind: ClusterIssuer, name: ...}; it must fill in ca.crt. Empty makes an authority for the webhook alone.
    issuerRef: {}

installCheck:
  # End `helm install` with a Job whose pod is injected, so that it returns only once injection works.
  enabled: true

monitoring:
  # For the Prometheus Operator: scrapes the operator and every sidecar.
  podMonitor:
    enabled: false
    labels: {}
    interval: 30s
  # For the Prometheus Operator: the alert rules.
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap with the Grafana dashboard, labelled for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
