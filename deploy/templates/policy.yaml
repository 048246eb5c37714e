{{- /*
Helm forgets the values that an upgrade leaves out, and a shadow stores no policy. So the release
keeps the text that it has, under its present name or from before `shadow` was switched.
*/ -}}
{{- $policy := .Values.policy -}}
{{- range list (include "apportion.suffix" .) "" "-shadow" -}}
  {{- if not $policy -}}
    {{- $found := lookup "v1" "ConfigMap" $.Release.Namespace (print "apportion-policy" .) -}}
    {{- $policy = dig "data" "policy.yaml" "" $found -}}
  {{- end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: apportion-policy{{ include "apportion.suffix" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
data:
  policy.yaml: {{ $policy | default (.Files.Get "base/policy.yaml") | toJson }}
