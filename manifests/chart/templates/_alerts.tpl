{{/* The rules of alerts.yaml, with the changes that prometheus.alerts asks for. */}}
{{- define "nodeward.alerts" -}}
{{- $changes := .Values.prometheus.alerts | default dict -}}
{{- $runbook := .Values.prometheus.runbookURL | default "docs/alerts.md" -}}
{{- $names := list -}}
{{- $groups := list -}}
{{- range (.Files.Get "alerts.yaml" | fromYaml).groups -}}
  {{- $rules := list -}}
  {{- range $rule := .rules -}}
    {{- $names = append $names .alert -}}
    {{- $change := get $changes .alert | default dict -}}
    {{- if and (hasKey $change "threshold") (not (hasKey $rule "threshold")) -}}
      {{- fail (printf "prometheus.alerts.%s: this alert has no threshold" .alert) -}}
    {{- end -}}
    {{- $threshold := dig "threshold" .threshold $change | toJson -}}
    {{- $_ := set $rule "expr" (replace "$threshold" $threshold .expr) -}}
    {{- $_ = mergeOverwrite $rule (pick $change "for" "labels" "annotations") -}}
    {{- $_ = mergeOverwrite .labels (pick $change "severity") -}}
    {{- $_ = merge .annotations (dict "runbook_url" (printf "%s#%s" $runbook (lower .alert))) -}}
    {{- if dig "enabled" true $change -}}
      {{- $rules = append $rules (omit $rule "threshold") -}}
    {{- end -}}
  {{- end -}}
  {{- if $rules -}}
    {{- $groups = append $groups (dict "name" .name "rules" $rules) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $_ := $changes -}}
  {{- if not (has $name $names) -}}
    {{- fail (printf "prometheus.alerts.%s: no such alert. The alerts are %s" $name (join ", " $names)) -}}
  {{- end -}}
{{- end -}}
{{- toYaml (dict "groups" $groups) -}}
{{- end }}
