image:
  # No image is published: build deploy/Dockerfile, and name yours here.
  repository: apportion
  tag: "" # The chart's appVersion, if empty.
  digest: "" # In place of the tag.
  pullPolicy: "" # Kubernetes's default, if empty.
imagePullSecrets: []

# The text of the policy, as from `--set-file policy=policy.yaml`. A change is reloaded, with no
# restart. If it is empty, the policy stays as it is: at first, with no guarantee and no limit.
policy: ""

# One replica that only reads, and reports what it would have done.
shadow: false
# Serves a page that names every tenant's pods to whoever reaches the port.
showPods: false
# More flags of `apportion kube`, such as [--time-limit, "2"].
extraArgs: []

# Gives apportion the new pods of each namespace that has the label apportion/enrol=true.
enrolment:
  enabled: false
  # policy needs Kubernetes 1.36; webhook runs two small pods; auto takes policy where it can.
  method: auto

replicas: 2
resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {memory: 4Gi}
priorityClassName: system-cluster-critical
tolerations: []
nodeSelector: {}
affinity: {}
podLabels: {}
podAnnotations: {}

# Who may reach /metrics, which names tenants.
networkPolicy:
  enabled: true
  namespaces: [monitoring]
  podLabels: {} # Only the pods there that have these labels.

# These two need the Prometheus Operator. Give them the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's sidecar, which loads those with the label grafana_dashboard.
dashboard:
  enabled: false
  namespace: "" # The release's, if empty.
  labels: {grafana_dashboard: "1"}
  annotations: {}
