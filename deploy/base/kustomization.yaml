# The Helm chart installs these resources too, so list plain files only.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - volumes.yaml
  - lease.yaml
  - fence.yaml
  - suspension.yaml
  - holds.yaml
  - pod-groups.yaml
  - deployment.yaml
  - budget.yaml
  - network.yaml
configMapGenerator:
  - name: apportion-policy
    namespace: apportion-system
    files: [policy.yaml]
    options:
      disableNameSuffixHash: true # A new policy is reloaded, with no restart.
