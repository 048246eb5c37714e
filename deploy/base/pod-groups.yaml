# Volcano's and Kubeflow's controllers make no pod until a scheduler has written their PodGroup's
# status. See docs/beside.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-pod-groups
  labels: {app.kubernetes.io/component: writer}
rules:
  # Its status is no subresource, so the admission policy below limits this to it.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch]
  # Until a group has pods, only its owner says which scheduler it is for.
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-pod-groups
  labels: {app.kubernetes.io/component: writer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-pod-groups}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: apportion-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: apportion-pod-groups
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [scheduling.volcano.sh]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [podgroups]
  matchConditions:
    - name: comes-from-apportion
      expression: request.userInfo.username == 'system:serviceaccount:apportion-system:apportion'
  validations:
    - expression: >-
        object.?spec == oldObject.?spec &&
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(field,
        dyn(object.metadata)[?field] == dyn(oldObject.metadata)[?field])
      message: apportion may change nothing of a PodGroup but its status
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: apportion-pod-groups
spec:
  policyName: apportion-pod-groups
  validationActions: [Deny]
