apiVersion: apps/v1
kind: Deployment
metadata:
  name: apportion
  namespace: apportion-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: apportion}
  template:
    metadata:
      labels: {app.kubernetes.io/name: apportion}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      serviceAccountName: apportion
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
            matchLabels: {app.kubernetes.io/name: apportion}
      containers:
        - name: apportion
          image: apportion:0.1.0
          args: [kube, --policy, /etc/apportion/policy.yaml, --listen, "0.0.0.0:9090"]
          ports:
            - {name: http, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/apportion, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: policy
          configMap: {name: apportion-policy}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
