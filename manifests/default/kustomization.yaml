# nodeward with the guard on, for Kubernetes 1.30 and later. See docs/install.md for older clusters.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
components:
  - ../components/guard
  - ../components/hold-pod-policy
