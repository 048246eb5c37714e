apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: apportion-enrol
webhooks:
  - name: apportion-enrol.apportion-system.svc
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore # While it is down, pods are made, and go to kube-scheduler.
    timeoutSeconds: 3
    clientConfig:
      service: {name: apportion-enrol, namespace: apportion-system, path: /enrol, port: 443}
    rules:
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
