apiVersion: v1
kind: Namespace
metadata:
  name: apportion-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
