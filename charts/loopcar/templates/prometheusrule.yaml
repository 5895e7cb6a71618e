{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: loopcar
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- merge (dict) .labels (include "loopcar.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- $.Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
