# Gives apportion the pods of each namespace that has the label apportion/enrol=true.
# This webhook works on any cluster, once ./certificate has been run. From Kubernetes 1.36, apply
# ./policy instead, which needs no process and no certificate.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
  - webhook.yaml
