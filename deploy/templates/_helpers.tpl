{{/* A shadow has names of its own, so that it can run beside a release that schedules. */}}
{{- define "apportion.suffix" -}}
{{- if .Values.shadow }}-shadow{{ end -}}
{{- end -}}

{{/*
Takes the root and a folder. Gives, as a JSON list, the objects that the folder's kustomization
lists, moved to the release's namespace. So the chart has no copy of any of them.
*/}}
{{- define "apportion.read" -}}
{{- $root := index . 0 -}}
{{- $folder := index . 1 -}}
{{- $objects := list -}}
{{- range ($root.Files.Get (print $folder "/kustomization.yaml") | fromYaml).resources -}}
  {{- $path := print $folder "/" . -}}
  {{- range regexSplit "(?m)^---\\s*$" ($root.Files.Get $path) -1 -}}
    {{- $object := fromYaml . -}}
    {{- $_ := required (print $path " is missing, or holds what is no object") $object.kind -}}
    {{- $objects = append $objects $object -}}
  {{- end -}}
{{- end -}}
{{- toJson $objects | replace "apportion-system" $root.Release.Namespace -}}
{{- end -}}

{{/* Takes the root and an object, and prints the object with the release's labels. */}}
{{- define "apportion.print" -}}
{{- $root := index . 0 -}}
{{- $object := index . 1 -}}
{{- $labels := include "apportion.labels" $root | fromYaml -}}
{{- $_ := set $object.metadata "labels" (merge ($object.metadata.labels | default dict) $labels) }}
---
{{ toYaml $object }}
{{- end -}}

{{- define "apportion.labels" -}}
app.kubernetes.io/name: apportion
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/managed-by: {{ quote .Release.Service }}
{{- end -}}
