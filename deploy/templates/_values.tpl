{{/* Each takes the root and the `spec` of an object, and sets the values in it. */}}

{{/* What the scheduler's pods and the enrolment webhook's have in common. */}}
{{- define "apportion.setPod" -}}
{{- $root := index . 0 -}}
{{- $pod := index . 1 -}}
{{- $values := $root.Values -}}
{{- $container := first $pod.containers -}}
{{- $image := $values.image -}}
{{- $version := print ":" ($image.tag | default $root.Chart.AppVersion) -}}
{{- with $image.digest }}{{ $version = print "@" . }}{{ end -}}
{{- $_ := set $container "image" (print $image.repository $version) -}}
{{- with $image.pullPolicy }}{{ $_ = set $container "imagePullPolicy" . }}{{ end -}}
{{- range list "priorityClassName" "imagePullSecrets" "tolerations" "nodeSelector" "affinity" -}}
  {{- $_ = unset $pod . -}}
  {{- if get $values . }}{{ $_ = set $pod . (get $values .) }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "apportion.setDeployment" -}}
{{- $root := index . 0 -}}
{{- $spec := index . 1 -}}
{{- $values := $root.Values -}}
{{- $suffix := include "apportion.suffix" $root -}}
{{- $_ := set $spec "replicas" (ternary 1 $values.replicas (eq $suffix "-shadow")) -}}

{{- $metadata := $spec.template.metadata -}}
{{- $_ = merge $metadata.labels ($values.podLabels | default dict) -}}
{{- if $values.serviceMonitor.enabled -}}
  {{/* A pod that is scraped in both ways would be counted twice. */}}
  {{- $_ = set $metadata "annotations" dict -}}
{{- end -}}
{{- $_ = mergeOverwrite $metadata.annotations ($values.podAnnotations | default dict) -}}

{{- $pod := $spec.template.spec -}}
{{- $_ = set $pod "serviceAccountName" (print $pod.serviceAccountName $suffix) -}}
{{- range $pod.volumes -}}
  {{- with .configMap }}{{ $_ = set . "name" (print .name $suffix) }}{{ end -}}
{{- end -}}
{{- $_ = include "apportion.setPod" (list $root $pod) -}}

{{- $container := first $pod.containers -}}
{{- $_ = set $container "resources" ($values.resources | default dict) -}}
{{- $args := $container.args -}}
{{- if $values.shadow -}}
  {{- $args = append $args "--shadow" -}}
  {{- $_ = unset $pod "priorityClassName" -}}
{{- end -}}
{{- if $values.showPods }}{{ $args = append $args "--show-pods" }}{{ end -}}
{{- $_ = set $container "args" (concat $args ($values.extraArgs | default list)) -}}
{{- end -}}

{{- define "apportion.setNetworkPolicy" -}}
{{- $values := (index . 0).Values.networkPolicy -}}
{{- $spec := index . 1 -}}
{{- $peers := list -}}
{{- range $values.namespaces -}}
  {{- $peer := dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .)) -}}
  {{- with $values.podLabels }}{{ $_ := set $peer "podSelector" (dict "matchLabels" .) }}{{ end -}}
  {{- $peers = append $peers $peer -}}
{{- end -}}
{{- $_ := set (first $spec.ingress) "from" $peers -}}
{{/* A rule with no peers would admit everyone. */}}
{{- if not $peers }}{{ $_ = unset $spec "ingress" }}{{ end -}}
{{- end -}}
