apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: apportion-enrol
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchLabels: {apportion/enrol: "true"}
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, apportion-system]
  matchConditions:
    - name: names-no-other-scheduler
      expression: object.spec.?schedulerName.orValue('default-scheduler') == 'default-scheduler'
    - name: is-not-of-a-daemon-set
      expression: "!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet')"
    - name: is-not-static
      expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'apportion'}]"
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: apportion-enrol
spec:
  policyName: apportion-enrol
