# A free volume is given to a claim by setting its claimRef, as kube-scheduler does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-volumes
  labels: {app.kubernetes.io/component: writer}
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-volumes
  labels: {app.kubernetes.io/component: writer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-volumes}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: apportion-system}
