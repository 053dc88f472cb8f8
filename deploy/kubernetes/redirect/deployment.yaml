# Generated from ../checkout.yaml by 'make manifests'.
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: checkout}
  template:
    metadata:
      labels: {app.kubernetes.io/name: checkout, weir-client: 'true', weir-inject: redirect}
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9645'
        traffic.sidecar.istio.io/excludeInboundPorts: '9644'
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: weir-data
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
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
      # With these of its own, the sidecar needs no injector.
      volumes:
        - {name: weir-config, configMap: {name: weir-config}}
        - {name: weir-policies, configMap: {name: weir-policies}}
        # Make it first:  weir store keygen store.key && kubectl create secret generic weir-keys --from-file=store.key
        - {name: weir-keys, secret: {secretName: weir-keys, defaultMode: 288}} # 0440
        - name: weir-credentials
          secret: {secretName: weir-credentials, optional: true}
        - name: weir-data
          emptyDir: {}
      initContainers:
        - name: weir-redirect
          image: weir-redirect
          args: [redirect, install, --config=/etc/weir/proxy.yaml]
          env:
            - name: WEIR_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: WEIR_SERVICE, value: checkout}
            - {name: WEIR_STORE, value: '$(WEIR_NAMESPACE)'}
          resources:
            requests: {cpu: '10m', memory: '32Mi'}
            limits: {memory: '128Mi'}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN]
          volumeMounts:
            - {name: weir-config, mountPath: /etc/weir, readOnly: true}
        - name: weir
          image: weir
          restartPolicy: Always
          args: [proxy, --config=/etc/weir/proxy.yaml, --log-format=json]
          env:
            - name: WEIR_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: WEIR_SERVICE, value: checkout}
            - {name: WEIR_STORE, value: '$(WEIR_NAMESPACE)'}
          ports:
            - {name: weir-admin, containerPort: 9644}
            - {name: weir-metrics, containerPort: 9645}
          startupProbe:
            exec:
              command: [/usr/bin/weir, probe, 'http://127.0.0.1:9645/readyz']
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            exec:
              command: [/usr/bin/weir, probe, 'http://127.0.0.1:9645/healthz']
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 3
          resources:
            requests: {cpu: '100m', memory: '128Mi'}
            limits: {memory: '512Mi'}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: weir-config, mountPath: /etc/weir, readOnly: true}
            - {name: weir-policies, mountPath: /etc/weir-policies, readOnly: true}
            - {name: weir-keys, mountPath: /etc/weir-keys, readOnly: true}
            - {name: weir-credentials, mountPath: /etc/weir-credentials, readOnly: true}
            - {name: weir-data, mountPath: /var/lib/weir}
      terminationGracePeriodSeconds: 60
