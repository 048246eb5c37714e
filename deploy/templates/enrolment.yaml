{{- if .Values.enrolment.enabled -}}
{{- if .Values.shadow -}}
  {{- fail "enrolment.enabled: a shadow would never start the enrolled pods; turn one off" -}}
{{- end -}}
{{- $method := .Values.enrolment.method -}}
{{- $hasPolicies := .Capabilities.APIVersions.Has
  "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}

{{- if or (eq $method "policy") (and (eq $method "auto") $hasPolicies) -}}
  {{- range include "apportion.read" (list . "enrol/policy") | fromJsonArray -}}
    {{- include "apportion.print" (list $ .) -}}
  {{- end -}}
{{- else -}}
  {{/* An upgrade keeps the certificate, which the running replicas serve. */}}
  {{- $name := "apportion-enrol-tls" -}}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data -}}
  {{- if not $data -}}
    {{- $host := printf "apportion-enrol.%s.svc" .Release.Namespace -}}
    {{- $made := genSelfSignedCert "apportion-enrol" nil (list $host) 3650 -}}
    {{- $data = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) -}}
  {{- end -}}
  {{- $secret := dict "apiVersion" "v1" "kind" "Secret" "type" "kubernetes.io/tls" "data" $data
    "metadata" (dict "name" $name "namespace" .Release.Namespace) -}}
  {{- range append (include "apportion.read" (list . "enrol") | fromJsonArray) $secret -}}
    {{- if eq .kind "Deployment" -}}
      {{- $_ := include "apportion.setPod" (list $ .spec.template.spec) -}}
    {{- end -}}
    {{- range .webhooks -}}
      {{- $_ := set .clientConfig "caBundle" (get $data "tls.crt") -}}
    {{- end -}}
    {{- include "apportion.print" (list $ .) -}}
  {{- end -}}
{{- end -}}
{{- end }}
