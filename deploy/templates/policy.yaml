apiVersion: v1
kind: ConfigMap
metadata:
  name: apportion-policy{{ include "apportion.suffix" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
data:
  policy.yaml: {{ .Values.policy | default (.Files.Get "base/policy.yaml") | toJson }}
