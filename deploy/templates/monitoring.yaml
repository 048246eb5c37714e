{{- $name := print "apportion" (include "apportion.suffix" .) }}
{{- $labels := include "apportion.labels" . | fromYaml }}
{{- if .Values.serviceMonitor.enabled }}
{{- $scraped := merge (dict "app.kubernetes.io/component" "metrics") $labels }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $scraped }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: apportion}
  ports:
    - {name: http, port: 9090, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge dict (.Values.serviceMonitor.labels | default dict) $labels | toJson }}
spec:
  selector:
    matchLabels: {{ toJson $scraped }}
  endpoints:
    - {port: http, interval: {{ quote .Values.serviceMonitor.interval }}}
{{- end }}

{{- /* A shadow leads nothing, so no alert and no panel is about it. */}}
{{- if and .Values.prometheusRule.enabled (not .Values.shadow) }}
{{- $ours := printf "namespace=%q" .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge dict (.Values.prometheusRule.labels | default dict) $labels | toJson }}
spec: {{- .Files.Get "alerts.yaml" | replace `namespace!="apportion-shadow"` $ours | nindent 2 }}
{{- end }}

{{- if and .Values.dashboard.enabled (not .Values.shadow) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{ merge dict (.Values.dashboard.labels | default dict) $labels | toJson }}
  annotations: {{ .Values.dashboard.annotations | default dict | toJson }}
data:
  apportion.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
