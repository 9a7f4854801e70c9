{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "nodeward.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow # a broken nodeward must not hold up a drain
  {{- end }}
  selector:
    matchLabels:
      {{- include "nodeward.selector" . | nindent 6 }}
{{- end }}
