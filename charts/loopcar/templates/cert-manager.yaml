{{- if .Values.webhook.certManager.enabled }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- if not $issuer }}
{{- /* A self-signed leaf would change the caBundle at each renewal, before the replicas had the new key. */}}
{{- $issuer = dict "kind" "Issuer" "name" "loopcar-ca" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: loopcar-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "loopcar.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: loopcar-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "loopcar.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: loopcar-ca
  secretName: loopcar-ca
  duration: 87600h
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Never
  issuerRef:
    kind: Issuer
    name: loopcar-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: loopcar-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "loopcar.labels" . | nindent 4 }}
spec:
  ca:
    secretName: loopcar-ca
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: loopcar-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "loopcar.labels" . | nindent 4 }}
spec:
  secretName: loopcar-webhook-tls
  dnsNames:
    - loopcar-webhook.{{ .Release.Namespace }}.svc
  duration: {{ include "loopcar.certificateValidity" .Values.webhook }}
  privateKey:
    algorithm: ECDSA
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}
