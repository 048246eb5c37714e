{{- $suffix := include "apportion.suffix" . -}}
{{- range include "apportion.read" (list . "base") | fromJsonArray -}}
  {{- $isForLeaders := or
    (eq (dig "metadata" "labels" "app.kubernetes.io/component" "" .) "writer")
    (regexMatch "^(Lease|PodDisruptionBudget|ValidatingAdmissionPolicy.*)$" .kind) -}}
  {{- $isLeftOut := or
    (eq .kind "Namespace")
    (and $.Values.shadow $isForLeaders)
    (and (eq .kind "NetworkPolicy") (not $.Values.networkPolicy.enabled)) -}}
  {{- if not $isLeftOut -}}
    {{- range concat (list .metadata .roleRef) (.subjects | default list) | compact -}}
      {{- $_ := set . "name" (print .name $suffix) -}}
    {{- end -}}
    {{- if has .kind (list "Deployment" "NetworkPolicy") -}}
      {{- $_ := include (print "apportion.set" .kind) (list $ .spec) -}}
    {{- end -}}
    {{- include "apportion.print" (list $ .) -}}
  {{- end -}}
{{- end }}
