# An overlay's `namespace:` renames the Namespace. This makes the webhooks' selectors follow it.
nameReference:
  - kind: Namespace
    fieldSpecs:
      - group: admissionregistration.k8s.io
        path: webhooks/namespaceSelector/matchExpressions/values
