# The port names tenants, so only pods in Prometheus's namespace may reach it. Kubernetes always
# lets a pod's own node in, so the kubelet's probes need no rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: apportion
  namespace: apportion-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: apportion}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {protocol: TCP, port: 9090}
