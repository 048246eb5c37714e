apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: apportion
  namespace: apportion-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: apportion}
