{{- if .Values.brokers.enabled }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: weir}
spec:
  serviceName: weir
  replicas: {{ .Values.brokers.replicas }}
  ordinals: {start: 1}
  # A broker is ready only once a majority runs, so they must start together. A rolling update still takes one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: weir-broker}
  template:
    metadata:
      labels: {{ include "weir.podLabels" "weir-broker" }}
      annotations: {prometheus.io/scrape: 'true', prometheus.io/port: '9645'}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 360
      {{- include "weir.pod" (list . .Values.brokers) | nindent 6 }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: weir-broker}
      containers:
        - name: broker
          image: {{ quote .Values.image }}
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
            {{- range $name, $value := .Values.brokers.settings }}
            {{- /* Helm reads numbers as floats, and only as JSON does it print a large one without an exponent. */}}
            - {{ printf "--set=%s=%v" $name (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
            {{- end }}
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            {{- include "weir.namespaceVariable" . | nindent 12 }}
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
          {{- include "weir.container" .Values.brokers | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/weir}
            - {name: keys, mountPath: /etc/weir-keys, readOnly: true}
      volumes:
        - {name: keys, secret: {secretName: weir-brokers}} # which the injector makes
  volumeClaimTemplates:
    {{- include "weir.volumeClaim" .Values.brokers | nindent 4 }}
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
        {{- include "weir.sidecarPeers" . | nindent 8 }}
    - ports: [{port: 9645}]
{{- end }}
