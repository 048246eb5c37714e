# RBAC cannot limit a patch to one field, so this policy does that for the role below.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: apportion-suspend-only
  labels: {app.kubernetes.io/component: writer}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [batch, jobset.x-k8s.io, trainer.kubeflow.org, kubeflow.org, ray.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [jobs, jobsets, trainjobs, pytorchjobs, mpijobs, rayclusters, rayjobs]
  matchConditions:
    - name: comes-from-apportion
      expression: request.userInfo.username == 'system:serviceaccount:apportion-system:apportion'
  variables:
    - name: field
      expression: "request.resource.group == 'kubeflow.org' ? 'runPolicy' : 'suspend'"
    # Five maps before the write and after it, and then the keys of each that may differ.
    - name: parts
      expression: >-
        [dyn(oldObject), dyn(object)].map(o, [
          dyn(o.spec),
          dyn(o.spec.?runPolicy.orValue({})),
          dyn(o.metadata),
          dyn(o.metadata.?labels.orValue({})),
          dyn(o.metadata.?annotations.orValue({}))
        ])
    - name: free
      expression: >-
        [[variables.field], ['suspend'], ['labels', 'annotations', 'generation', 'managedFields'],
        ['apportion/suspended'], ['apportion/epoch']]
    - name: suspended
      expression: >-
        variables.parts.map(p, p[variables.field == 'suspend' ? 0 : 1].?suspend.orValue(false))
  validations:
    - expression: >-
        [0, 1, 2, 3, 4].all(part, [0, 1].all(side, variables.parts[side][part].all(key,
          key in variables.free[part] || (
            key in variables.parts[1 - side][part] &&
            variables.parts[0][part][key] == variables.parts[1][part][key]))))
      message: apportion may only suspend and resume a job
      reason: Forbidden
    - expression: >-
        !variables.suspended[0] || 'apportion/suspended' in variables.parts[0][3] ||
        (variables.suspended[1] && !('apportion/suspended' in variables.parts[1][3]))
      message: apportion may not take over a suspension that is not its own
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: apportion-suspend-only
  labels: {app.kubernetes.io/component: writer}
spec:
  policyName: apportion-suspend-only
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-suspend
  labels: {app.kubernetes.io/component: writer}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, patch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, patch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs], verbs: [get, list, patch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-suspend
  labels: {app.kubernetes.io/component: writer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-suspend}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: apportion-system}
