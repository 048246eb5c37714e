# Two teams with 2 GPUs each. What is left goes three parts to vision and one to speech.
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: vision}
spec:
  resources:
    gpu: {quota: 2, limit: -1, overQuotaWeight: 3}
    cpu: {quota: -1, limit: -1, overQuotaWeight: 3}
    memory: {quota: -1, limit: -1, overQuotaWeight: 3}
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: speech}
spec:
  resources:
    gpu: {quota: 2, limit: 6, overQuotaWeight: 1}
    cpu: {quota: -1, limit: -1, overQuotaWeight: 1}
    memory: {quota: -1, limit: -1, overQuotaWeight: 1}
