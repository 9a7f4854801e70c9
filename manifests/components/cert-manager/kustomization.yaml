apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - cert-manager.yaml
# Two fields hold the namespace inside a longer string. kustomize warns that `vars` is deprecated,
# but `replacements` would run before an overlay's `namespace:`, and so miss it.
vars:
  - name: NODEWARD_NAMESPACE
    objref: {apiVersion: v1, kind: Service, name: nodeward}
    fieldref: {fieldPath: metadata.namespace}
configurations:
  - references.yaml
patches:
  - target: {kind: Certificate, name: nodeward}
    patch: |
      - {op: replace, path: /spec/dnsNames/0, value: nodeward.$(NODEWARD_NAMESPACE).svc}
  - target: {group: admissionregistration.k8s.io, name: nodeward}
    patch: |
      - op: add
        path: /metadata/annotations/cert-manager.io~1inject-ca-from
        value: $(NODEWARD_NAMESPACE)/nodeward
  - target: {kind: Deployment, name: nodeward}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --cert-dir=/etc/nodeward/tls}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --no-inject-ca}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: tls, mountPath: /etc/nodeward/tls, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: tls, secret: {secretName: nodeward-tls}}
  # nodeward no longer needs the Secret or the webhook configurations.
  - target: {kind: ClusterRole, name: nodeward}
    patch: |
      - {op: test, path: /rules/7/apiGroups/0, value: admissionregistration.k8s.io}
      - {op: remove, path: /rules/7}
  - target: {kind: Role, name: nodeward}
    patch: |
      - {op: test, path: /rules/4/resources/0, value: secrets}
      - {op: remove, path: /rules/4}
      - {op: test, path: /rules/4/resources/0, value: secrets}
      - {op: remove, path: /rules/4}
