{{- if (.Values.guard).protectPods -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeward-protect-pods
  labels:
    {{- include "nodeward.labels" . | nindent 4 }}
rules:
  - apiGroups: [""] # a namespace may opt out
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeward-protect-pods
  labels:
    {{- include "nodeward.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeward-protect-pods}
{{ include "nodeward.subjects" . }}
{{- end }}
