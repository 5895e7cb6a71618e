groups:
  - name: loopcar-sidecar
    rules:
      - alert: LoopcarSidecarUnhealthy
        expr: |
          max by (namespace, pod, reason) (loopcar_problem{reason!~"ConnectionsRefused|UnknownConfigField|CaptureDegraded|RestartRequired|RouteUnresolved"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The sidecar of {{ $labels.namespace }}/{{ $labels.pod }} reports {{ $labels.reason }}.
          description: kubectl loopcar top -n {{ $labels.namespace }} {{ $labels.pod }} says what to do.

      - alert: LoopcarSidecarDown
        expr: max by (namespace, pod) (up{job="loopcar-sidecar"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot reach the sidecar of {{ $labels.namespace }}/{{ $labels.pod }}.
          description: If kubectl loopcar check -n {{ $labels.namespace }} passes, a NetworkPolicy blocks port 15490.

      # A sidecar whose loops wedge is restarted before any other alert has waited long enough.
      - alert: LoopcarSidecarRestarting
        expr: max by (namespace, pod) (changes(loopcar_start_time_seconds[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: The sidecar of {{ $labels.namespace }}/{{ $labels.pod }} has restarted {{ $value }} times in 30 minutes.
          description: Each restart resets its connections. See kubectl logs -n {{ $labels.namespace }} {{ $labels.pod }} -c loopcar --previous.

      - alert: LoopcarNearConnectionLimit
        expr: |
          max by (namespace, pod, port) (loopcar_connections_open / loopcar_port_connections_limit) >= 0.9
          or
          sum by (namespace, pod) (loopcar_connections_open{direction="inbound"}) / max by (namespace, pod) (loopcar_connections_limit > 0) >= 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.pod }} is at {{ $value | humanizePercentage }} of its connection limit{{ with $labels.port }} on port {{ . }}{{ end }}.
          description: kubectl loopcar connections -n {{ $labels.namespace }} {{ $labels.pod }} shows who holds them.

      # The window is shorter than the wait, so that one burst, which is a limit doing its job, stays silent.
      - alert: LoopcarConnectionsRefused
        expr: sum by (namespace, pod, port, reason) (rate(loopcar_connections_refused_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} keeps refusing connections to port {{ $labels.port }} ({{ $labels.reason }})."
          description: Raise the limit, let more connections wait, add replicas, or find the client that opens too many.

      - alert: LoopcarConnectsFailing
        expr: |
          sum by (namespace, pod, direction, port) (rate(loopcar_connect_errors_total[5m]))
            / sum by (namespace, pod, direction, port) (rate(loopcar_connections_opened_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.direction }} connects to port {{ $labels.port }} fail in {{ $labels.namespace }}/{{ $labels.pod }}."
          description: The server on that port refuses or does not answer. Inbound that is the app, and outbound a dependency.

  - name: loopcar-operator
    rules:
      - alert: LoopcarOperatorDown
        expr: absent(up{job="loopcar-operator"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the Loopcar operator answers.
          description: Pods that ask for the sidecar may not start, and policy changes wait. Running sidecars go on. Run kubectl loopcar check.

      - alert: LoopcarPolicyNotReady
        expr: max by (policy_namespace, policy) (loopcar_operator_policy_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: LoopPolicy {{ $labels.policy_namespace }}/{{ $labels.policy }} is not ready.
          description: kubectl describe lp -n {{ $labels.policy_namespace }} {{ $labels.policy }} lists its problems.

      - alert: LoopcarCertificateExpiring
        expr: min(loopcar_operator_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The Loopcar webhook's certificate expires within a week, and has not been renewed.
          description: Once it expires, pods that ask for the sidecar may not start. Run kubectl loopcar check.
