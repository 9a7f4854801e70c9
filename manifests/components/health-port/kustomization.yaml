# The health port, on 30056. For another, append the flag again in your overlay: the last one counts.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: nodeward}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --health-check-node-port=30056}
