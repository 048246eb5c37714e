apiVersion: apps/v1
kind: Deployment
metadata:
  name: apportion-enrol
  namespace: apportion-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: apportion-enrol}
  template:
    metadata:
      labels: {app.kubernetes.io/name: apportion-enrol}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: apportion-enrol}
      containers:
        - name: enrol
          image: apportion:0.1.0
          args: [enrol, --tls-dir, /etc/apportion/tls, --listen, "0.0.0.0:8443"]
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Until the API server no longer calls this replica.
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/apportion/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: apportion-enrol-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: apportion-enrol
  namespace: apportion-system
spec:
  selector: {app.kubernetes.io/name: apportion-enrol}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: apportion-enrol
  namespace: apportion-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: apportion-enrol}
