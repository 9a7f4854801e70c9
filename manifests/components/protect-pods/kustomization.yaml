# --protect-pods, for Kubernetes 1.30 or later. Use it together with the guard.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - path: webhook.yaml
  - target: {kind: Deployment, name: nodeward}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --protect-pods}
