{{- if .Values.prometheus.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nodeward
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodeward.labelsWith" (list . .Values.prometheus.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "nodeward.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.prometheus.interval }}
      honorLabels: true # "namespace" is that of the Service measured, not of this Pod
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nodeward
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodeward.labelsWith" (list . .Values.prometheus.labels) | nindent 4 }}
spec:
  {{- include "nodeward.alerts" . | nindent 2 }}
{{- end }}
