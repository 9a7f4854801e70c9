# nodeward without the guard, which ../default adds.
# For Kubernetes 1.28 and later. On an older cluster, use the chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crd.yaml
  - rbac.yaml
  - service.yaml
  - quota.yaml
  - deployment.yaml
  - pdb.yaml
  - webhooks.yaml
configurations:
  - references.yaml
