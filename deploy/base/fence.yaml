# Refuses a write that carries an older epoch than the leader's. Only apportion's writes carry one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: apportion-fence
spec:
  # The parameter is looked up before matchConditions are. So with Fail here, or Deny below, a
  # missing parameter would stop every scheduler's binds and every drain.
  failurePolicy: Ignore
  # Each new leader copies its epoch to a LimitRange that limits nothing, as the API server always
  # watches that kind. After a reinstall, Kubernetes 1.34 would go on reading the Lease's old epoch.
  paramKind: {apiVersion: v1, kind: LimitRange}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/binding, pods/eviction]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [configmaps]
      - apiGroups: [batch, jobset.x-k8s.io, trainer.kubeflow.org, kubeflow.org, ray.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [jobs, jobsets, trainjobs, pytorchjobs, mpijobs, rayclusters, rayjobs]
  matchConditions:
    - name: carries-an-epoch
      expression: >-
        has(object.metadata.annotations) && 'apportion/epoch' in object.metadata.annotations
    # A ConfigMap keeps its annotation, which must not stop a person who edits or restores it.
    - name: comes-from-apportion
      expression: >-
        request.resource.resource != 'configmaps' ||
        (object.metadata.name.startsWith('apportion-state') &&
        request.userInfo.username.startsWith('system:serviceaccount:' + request.namespace + ':'))
    # So does a suspended job, for which only the write that sets it counts.
    - name: sets-the-epoch
      expression: >-
        request.resource.group == '' ||
        oldObject.metadata.?annotations[?'apportion/epoch'] !=
        object.metadata.?annotations[?'apportion/epoch']
  validations:
    - expression: >-
        !has(params.metadata.annotations) ||
        !('apportion/epoch' in params.metadata.annotations) ||
        int(object.metadata.annotations['apportion/epoch']) >=
        int(params.metadata.annotations['apportion/epoch'])
      message: a newer apportion leader has taken over
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: apportion-fence
spec:
  policyName: apportion-fence
  validationActions: [Deny]
  paramRef:
    name: apportion-fence
    namespace: apportion-system
    parameterNotFoundAction: Allow
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apportion-fence
  namespace: apportion-system
  labels: {app.kubernetes.io/component: writer}
rules:
  - apiGroups: [""]
    resources: [limitranges]
    resourceNames: [apportion-fence]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apportion-fence
  namespace: apportion-system
  labels: {app.kubernetes.io/component: writer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apportion-fence}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: apportion-system}
