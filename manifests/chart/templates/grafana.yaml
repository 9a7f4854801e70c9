{{- if (.Values.grafana).enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodeward-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels := .Values.grafana.labels | default (dict "grafana_dashboard" "1") }}
    {{- include "nodeward.labelsWith" (list . $labels) | nindent 4 }}
  {{- with .Values.grafana.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  nodeward.json: |
    {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
