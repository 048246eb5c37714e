# Enrolment without a webhook, for Kubernetes 1.36 and later.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policy.yaml
