# One replica that only reads. It has its own namespace and names, so it can run beside the base.
# Its report is at /shadow on port 9090. With --show-pods, that names pods to whoever reaches it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: apportion-shadow
nameSuffix: -shadow
resources: [../base]
replicas:
  - {name: apportion, count: 1}
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --shadow}
      - {op: remove, path: /spec/template/spec/priorityClassName}
  - target: {labelSelector: app.kubernetes.io/component=writer}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
  - target: {kind: Lease|PodDisruptionBudget|ValidatingAdmissionPolicy.*}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
