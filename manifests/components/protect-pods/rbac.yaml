# Written by `make generate` from the chart. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeward-protect-pods
  labels:
    app.kubernetes.io/name: nodeward
    app.kubernetes.io/version: 0.2.0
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
    app.kubernetes.io/name: nodeward
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeward-protect-pods}
subjects:
  - kind: ServiceAccount
    name: nodeward
    namespace: "nodeward-system"
