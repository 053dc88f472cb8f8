apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: checkout}
  template:
    metadata:
      labels: {app.kubernetes.io/name: checkout, weir-client: 'true'}
      annotations: {prometheus.io/scrape: 'true', prometheus.io/port: '9645'}
    spec:
      automountServiceAccountToken: false
      # The service's own time to stop, plus shutdown_grace, plus 10.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A native sidecar: it is ready before the service starts, and stops after it.
        - name: weir
          image: weir
          restartPolicy: Always
          args: [proxy, --config=/etc/weir/proxy.yaml, --log-format=json]
          ports:
            - {name: metrics, containerPort: 9645}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: weir-config, mountPath: /etc/weir, readOnly: true}
            - {name: weir-policies, mountPath: /etc/weir-policies, readOnly: true}
            - {name: weir-keys, mountPath: /etc/weir-keys, readOnly: true}
            - {name: weir-data, mountPath: /var/lib/weir}
      containers:
        # Your service, with 127.0.0.1:9092 as its bootstrap address.
        - name: checkout
          image: checkout
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: weir-config, configMap: {name: weir-config}}
        - {name: weir-policies, configMap: {name: weir-policies}}
        # Make it first:  weir store keygen store.key && kubectl create secret generic weir-keys --from-file=store.key
        - {name: weir-keys, secret: {secretName: weir-keys, defaultMode: 288}} # 0440
        - {name: weir-data, emptyDir: {}}
