{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: loopcar-dashboard
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- merge (dict) .labels (include "loopcar.labels" $ | fromYaml) | toYaml | nindent 4 }}
data:
  loopcar.json: |
    {{- $.Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
