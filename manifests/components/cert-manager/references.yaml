# kustomize fills in variables in annotations by itself, but must be told of this field.
varReference:
  - {group: cert-manager.io, kind: Certificate, path: spec/dnsNames}
