# Written by `make generate` from the chart. Do not edit.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: nodeward
webhooks:
  - name: evictions.nodeward.io
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    clientConfig:
      service:
        name: nodeward
        namespace: "nodeward-system"
        path: /validate
    namespaceSelector: # nodeward's own install never waits on nodeward
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values:
            - "nodeward-system"
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
  - name: hold-pods.nodeward.io # the only webhook for nodeward's own namespace
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    clientConfig:
      service:
        name: nodeward
        namespace: "nodeward-system"
        path: /validate
    namespaceSelector: # nodeward's own install never waits on nodeward
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values:
            - "nodeward-system"
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    matchConditions:
      - {name: of-a-hold-pod, expression: "request.name.startsWith('nodeward-hold-')"}
