{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
# The alert rules know these targets by their job labels.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: loopcar-sidecar
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- merge (dict) .labels (include "loopcar.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      loopcar.io/injected: "true"
  podMetricsEndpoints:
    - port: loopcar-admin
      {{- with .interval }}
      interval: {{ quote . }}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: loopcar-sidecar}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: loopcar-operator
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- merge (dict) .labels (include "loopcar.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "loopcar.selectorLabels" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with .interval }}
      interval: {{ quote . }}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: loopcar-operator}
{{- end }}
{{- end }}
