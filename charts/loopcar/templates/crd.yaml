{{- /* A template, since Helm never upgrades crds/; and kept, since deleting it would delete every policy. */}}
{{- $crd := .Files.Get "generated/crd.yaml" | fromYaml }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- $_ := set $crd.metadata "labels" (include "loopcar.labels" . | fromYaml) }}
{{ toYaml $crd }}
