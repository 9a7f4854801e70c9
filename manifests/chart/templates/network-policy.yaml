{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "nodeward.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "nodeward.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: webhook}]
      {{- with .Values.networkPolicy.webhookFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports: [{port: health}]
    - ports: [{port: metrics}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    - ports: [{port: 443}, {port: 6443}, {port: 8443}] # the API server
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}] # some clusters give it by name
{{- end }}
