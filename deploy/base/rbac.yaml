apiVersion: v1
kind: ServiceAccount
metadata:
  name: apportion
  namespace: apportion-system
---
# What a plan depends on. The shadow overlay has this role and no other.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-read
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, resourcequotas, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloadpriorityclasses, topologies]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list, watch]
  - apiGroups: [batch, batch.volcano.sh]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [kai.scheduler]
    resources: [topologies]
    verbs: [list, watch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs, trainingruntimes, clustertrainingruntimes]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, mpijobs, tfjobs, jaxjobs, xgboostjobs]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-read}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: apportion-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-write
  labels: {app.kubernetes.io/component: writer}
rules:
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction]
    verbs: [create]
  # Where a disruption budget would let a pod outrun its max_runtime, keep a gang half-bound,
  # or keep borrowed room from its owner for longer than the reclaim_delay.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Conditions and nominated nodes on pods; the selected node on claims.
  - apiGroups: [""]
    resources: [pods/status, persistentvolumeclaims]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-write
  labels: {app.kubernetes.io/component: writer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-write}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: apportion-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apportion-state
  namespace: apportion-system
  labels: {app.kubernetes.io/component: writer}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [apportion-state]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [apportion-policy]
    verbs: [get]
  # RBAC cannot limit a creation by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [apportion]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apportion-state
  namespace: apportion-system
  labels: {app.kubernetes.io/component: writer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apportion-state}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: apportion-system}
