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

{{/* Takes the webhook's values. Refuses a life that the operator, or cert-manager, would refuse only after the install. */}}
{{- define "loopcar.certificateValidity" -}}
{{- $validity := required "webhook.certificateValidity is required" .certificateValidity }}
{{- $least := empty .certManager.enabled | ternary "30s" "1h" }}
{{- /* Templates can compare times but not durations. */}}
{{- $start := toDate "2006" "2000" }}
{{- if (mustDateModify $validity $start).Before (mustDateModify $least $start) }}
{{- fail (printf "webhook.certificateValidity must be at least %s, not %s" $least $validity) }}
{{- end }}
{{- $validity }}
{{- end }}
