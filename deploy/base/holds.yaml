# While victims leave, their room is held against other schedulers. See docs/beside.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-taint
  labels: {app.kubernetes.io/component: writer}
rules:
  # The admission policy apportion-taint limits this to one taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-taint
  labels: {app.kubernetes.io/component: writer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-taint}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: apportion-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: apportion-taint
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: comes-from-apportion
      expression: request.userInfo.username == 'system:serviceaccount:apportion-system:apportion'
  variables:
    - name: key
      expression: "'status-taint.cluster-autoscaler.kubernetes.io/apportion-held'"
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
  validations:
    - expression: >-
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(field,
        variables.new.metadata[?field] == variables.old.metadata[?field]) &&
        [variables.new.spec, variables.old.spec].all(spec, spec.all(field,
        field == 'taints' || variables.new.spec[?field] == variables.old.spec[?field])) &&
        object.spec.?taints.orValue([]).filter(taint, taint.key != variables.key) ==
        oldObject.spec.?taints.orValue([]).filter(taint, taint.key != variables.key) &&
        !object.spec.?taints.orValue([]).exists(taint,
        taint.key == variables.key && taint.effect == 'NoExecute')
      message: apportion may change nothing of a node but its own taint, which may evict no pod
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: apportion-taint
spec:
  policyName: apportion-taint
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apportion-held
  namespace: apportion-system
  labels: {app.kubernetes.io/component: writer}
rules:
  - apiGroups: [""]
    resources: [limitranges]
    resourceNames: [apportion-held]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apportion-held
  namespace: apportion-system
  labels: {app.kubernetes.io/component: writer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apportion-held}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: apportion-system}
---
# Refuses other schedulers' binds to the nodes that the leader lists.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: apportion-held
spec:
  failurePolicy: Ignore # As for the fence: a fault here must not stop every scheduler.
  # The list is an annotation on a LimitRange that limits nothing, as the API server always watches
  # that kind. After a reinstall, Kubernetes 1.34 would go on reading a ConfigMap's old content.
  paramKind: {apiVersion: v1, kind: LimitRange}
  matchConstraints:
    # A node's own agents, and apportion's replicas, must be able to start.
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, apportion-system]
        - {key: apportion/ignores-holds, operator: NotIn, values: ["true"]}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/binding, bindings]
  matchConditions:
    - name: comes-from-another-scheduler
      expression: "!object.metadata.?annotations[?'apportion/epoch'].hasValue()"
  validations:
    - expression: >-
        !(object.target.name in
        params.metadata.?annotations[?'apportion/held-nodes'].orValue('').split(','))
      message: apportion holds this node for a job that is about to start
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: apportion-held
spec:
  policyName: apportion-held
  validationActions: [Deny]
  paramRef:
    name: apportion-held
    namespace: apportion-system
    parameterNotFoundAction: Allow
