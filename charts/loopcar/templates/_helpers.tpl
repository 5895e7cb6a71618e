{{/* A cluster has one operator, so names and selectors do not depend on the release's name. */}}
{{- define "loopcar.selectorLabels" -}}
app.kubernetes.io/name: loopcar
app.kubernetes.io/component: operator
{{- end }}

{{- define "loopcar.labels" -}}
app.kubernetes.io/name: loopcar
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list of an image's values and the chart. */}}
{{- define "loopcar.image" -}}
{{- $image := first . -}}
{{ $image.repository }}:{{ $image.tag | default (last .).AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Passes the restricted Pod Security level. */}}
{{- define "loopcar.securityContext" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{/* Takes the operator's values. */}}
{{- define "loopcar.placement" -}}
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $ $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}
