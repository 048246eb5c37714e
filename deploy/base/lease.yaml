# Without a spec, so that applying it again leaves the holder and the epoch alone.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: apportion
  namespace: apportion-system
