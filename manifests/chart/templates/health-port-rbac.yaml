{{- if (.Values.guard).healthCheckNodePort -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeward-health-port
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodeward.labels" . | nindent 4 }}
rules: # the server creates the Service itself, so that `helm uninstall` does not close the port
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeward-health-port
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodeward.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeward-health-port}
{{ include "nodeward.subjects" . }}
{{- end }}
