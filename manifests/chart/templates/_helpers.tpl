{{/*
`helm upgrade --reuse-values` does not read this chart's values.yaml, so a value that an earlier
release lacked may be missing. The templates read such a value with `dig`, or as `(.Values.a).b`.
*/}}

{{/* A Deployment's selector is immutable, so nothing may be added here. */}}
{{- define "nodeward.selector" -}}
app.kubernetes.io/name: nodeward
{{- end }}

{{/* Takes the root and one object's own labels. Those win over all others. */}}
{{- define "nodeward.labelsWith" -}}
{{- $root := first . -}}
{{- $standard := dict
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/managed-by" $root.Release.Service
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "helm.sh/chart" (printf "nodeward-%s" $root.Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_.")
-}}
{{- $selector := include "nodeward.selector" $root | fromYaml -}}
{{- mergeOverwrite $standard ($root.Values.commonLabels | default dict) $selector (last . | default dict) | toYaml -}}
{{- end }}

{{- define "nodeward.labels" -}}
{{- include "nodeward.labelsWith" (list . dict) -}}
{{- end }}

{{/* global.imageRegistry takes the place of the registry in image.repository, if that names one. */}}
{{- define "nodeward.image" -}}
{{- $image := .Values.image -}}
{{- $repository := $image.repository -}}
{{- with (.Values.global).imageRegistry -}}
{{- $prefix := printf "%s/" (trimSuffix "/" .) -}}
{{- if not (hasPrefix $prefix $repository) -}}
{{- $repository = print $prefix (regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $repository "") -}}
{{- end -}}
{{- end -}}
{{ $repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{/* Names are fixed: the server finds its Lease, Secret and webhooks by them. One release a cluster. */}}
{{- define "nodeward.metadata" -}}
name: nodeward
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nodeward.labels" . | nindent 2 }}
{{- end }}

{{- define "nodeward.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: nodeward
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "nodeward.webhookMetadata" -}}
name: nodeward
labels:
  {{- include "nodeward.labels" . | nindent 2 }}
annotations:
  admissions.enforcer/disabled: "true" # or AKS rewrites namespaceSelector, and upgrades conflict
{{- if eq .Values.certificates.mode "cert-manager" }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/nodeward
{{- end }}
{{- end }}

{{/*
Takes our namespace, a path, a timeout, and "In" if the webhook is for that namespace alone.
No caBundle key: an injected one survives every apply that leaves it out.
*/}}
{{- define "nodeward.webhook" -}}
{{- $namespace := index . 0 -}}
admissionReviewVersions: [v1]
failurePolicy: Ignore
timeoutSeconds: {{ index . 2 }}
sideEffects: NoneOnDryRun
clientConfig:
  service:
    name: nodeward
    namespace: {{ $namespace | quote }}
    path: {{ index . 1 }}
namespaceSelector: # nodeward's own install never waits on nodeward
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: {{ slice . 3 | first | default "NotIn" }}
      values:
        - {{ $namespace | quote }}
{{- end }}

{{- define "nodeward.notOurWrite" -}}
- name: not-written-by-nodeward
  expression: "!has(request.options.fieldManager) || request.options.fieldManager != 'nodeward'"
{{- end }}

{{- define "nodeward.serviceConditions" -}}
matchConditions:
  {{- include "nodeward.notOurWrite" . | nindent 2 }}
  - name: has-node-ports-or-our-annotations
    expression: >-
      object.spec.type in ['NodePort', 'LoadBalancer']
      || (oldObject != null && oldObject.spec.type in ['NodePort', 'LoadBalancer'])
      || (has(object.metadata.annotations)
      && object.metadata.annotations.exists(key, key.startsWith('nodeward.io/')))
{{- end }}
