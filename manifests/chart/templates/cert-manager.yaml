{{- if eq .Values.certificates.mode "cert-manager" -}}
{{- if not .Values.certificates.issuerRef -}}
# A long-lived CA, so that renewing the serving certificate never changes caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: nodeward-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodeward.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: nodeward-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodeward.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: nodeward-ca
  secretName: nodeward-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: nodeward-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "nodeward.metadata" . | nindent 2 }}
spec:
  ca: {secretName: nodeward-ca}
---
{{ end -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "nodeward.metadata" . | nindent 2 }}
spec:
  secretName: nodeward-tls
  duration: {{ .Values.certificates.lifetime }}
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  dnsNames:
    - nodeward.{{ .Release.Namespace }}.svc
  issuerRef:
    {{- .Values.certificates.issuerRef | default (dict "kind" "Issuer" "name" "nodeward") | toYaml | nindent 4 }}
{{- end }}
