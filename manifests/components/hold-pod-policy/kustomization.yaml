# Lets nodeward create hold Pods and no other Pod. For Kubernetes 1.30 and later.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
