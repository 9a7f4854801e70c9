# Guarded drains. Add --traffic-delay or --max-hold in your overlay.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - hold-pod.yaml
patches:
  - path: webhook.yaml
  - target: {kind: Deployment, name: nodeward}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --guard-drains}
