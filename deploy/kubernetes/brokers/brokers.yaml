# Generated from deploy/helm/weir by 'make manifests'.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: weir}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: weir-broker}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9092}, {port: 9192}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: weir-broker}
    - ports: [{port: 9092}]
      from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {weir-client: 'true'}
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: weir-inject, operator: In, values: ['true', redirect]}]
        - podSelector:
            matchLabels: {app.kubernetes.io/name: weir-injector}
    - ports: [{port: 9645}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: weir}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weir-broker}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: weir-injector}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: weir-injector}
rules:
  - {apiGroups: [''], resources: [secrets], verbs: [create]}
  - {apiGroups: [''], resources: [secrets], verbs: [get], resourceNames: [weir-root, weir-brokers]}
  - {apiGroups: [''], resources: [secrets], verbs: [patch], resourceNames: [weir-brokers, weir-redis, weir-console]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: weir-injector}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: weir-injector}
subjects: [{kind: ServiceAccount, name: weir-injector}]
---
apiVersion: v1
kind: Service
metadata: {name: weir}
spec:
  clusterIP: None
  # Brokers must find each other before any is ready, and one that is catching up serves clients too.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: weir-broker}
  ports:
    - {name: kafka, port: 9092, appProtocol: tcp}
    - {name: peer, port: 9192, appProtocol: tcp}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: weir-injector}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weir-injector}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir-injector, sidecar.istio.io/inject: 'false'}
      annotations: {prometheus.io/scrape: 'true', prometheus.io/port: '9645'}
    spec:
      serviceAccountName: weir-injector
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: weir-injector}
      containers:
        - name: injector
          image: "weir"
          args:
            - injector
            - --namespace=$(NAMESPACE)
            - --listen=0.0.0.0:9443
            - --metrics=0.0.0.0:9645
            - --log-format=json
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: https, containerPort: 9443}
            - {name: metrics, containerPort: 9645}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
          lifecycle:
            preStop: {sleep: {seconds: 5}} # until the API server has stopped calling it
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"50m","memory":"64Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: weir}
spec:
  serviceName: weir
  replicas: 3
  ordinals: {start: 1}
  # A broker is ready only once a majority runs, so they must start together. A rolling update still takes one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: weir-broker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir-broker, sidecar.istio.io/inject: 'false'}
      annotations: {prometheus.io/scrape: 'true', prometheus.io/port: '9645'}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 360
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: weir-broker}
      containers:
        - name: broker
          image: "weir"
          args:
            - broker
            - --id=$(INDEX)
            - --listen=0.0.0.0:9092
            - --advertise=weir-$(INDEX).weir.$(NAMESPACE).svc:9092
            - --peer-listen=0.0.0.0:9192
            - --peers=1=weir-1.weir:9192,2=weir-2.weir:9192,3=weir-3.weir:9192
            - --metrics=0.0.0.0:9645
            - --data-dir=/var/lib/weir/data
            - --log-format=json
            - --set=ssl.certificate.location=/etc/weir-keys/tls.crt
            - --set=ssl.key.location=/etc/weir-keys/tls.key
            - --set=sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512
            - --set=sasl.users.location=/etc/weir-keys/users
            - --set=super.users=User:admin
            - --set=peer.ssl.certificate.location=/etc/weir-keys/tls.crt
            - --set=peer.ssl.key.location=/etc/weir-keys/tls.key
            - --set=peer.ssl.ca.location=/etc/weir-keys/ca.crt
            - "--set=acl.enable=true"
            - "--set=min.insync.replicas=2"
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: peer, containerPort: 9192}
            - {name: metrics, containerPort: 9645}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          # This is what a rolling update and the disruption budget wait for. Under Parallel, minReadySeconds
          # would hold nothing up, so the broker must instead be in sync three times running.
          readinessProbe:
            httpGet: {path: /readyz/in-sync, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
            successThreshold: 3
            failureThreshold: 1
          # Kubernetes stops an update's first broker whatever the state of the others, so it serves on until they can spare it.
          lifecycle:
            preStop:
              exec: {command: [/usr/bin/weir, probe, 'http://127.0.0.1:9645/may-stop', --wait=5m]}
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"1","memory":"2Gi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/weir}
            - {name: keys, mountPath: /etc/weir-keys, readOnly: true}
      volumes:
        - {name: keys, secret: {secretName: weir-brokers}} # which the injector makes
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
