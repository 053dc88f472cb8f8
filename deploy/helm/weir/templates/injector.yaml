{{- $injection := .Values.injection -}}
apiVersion: apps/v1
kind: Deployment
metadata: {name: weir-injector}
spec:
  replicas: {{ ternary $injection.replicas 1 $injection.enabled }}
  selector:
    matchLabels: {app.kubernetes.io/name: weir-injector}
  template:
    metadata:
      labels: {{ include "weir.podLabels" "weir-injector" }}
      annotations: {prometheus.io/scrape: 'true', prometheus.io/port: '9645'}
    spec:
      serviceAccountName: weir-injector
      {{- include "weir.pod" (list . $injection) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: weir-injector}
      containers:
        - name: injector
          image: {{ quote .Values.image }}
          args:
            - injector
            - --namespace=$(NAMESPACE)
            - --listen=0.0.0.0:9443
            - --metrics=0.0.0.0:9645
            - --log-format=json
            {{- if $injection.enabled }}
            - {{ print "--namespaces=" (join "," $injection.namespaces) | quote }}
            - {{ print "--image=" .Values.image | quote }}
            - {{ print "--redirect-image=" .Values.redirectImage | quote }}
            - {{ print "--resources=" (toJson .Values.sidecar.resources) | quote }}
            - --policies={{ .Values.sidecar.policiesConfigMap | default "weir-injector-policies" }}
            - --shared-secret={{ .Values.sidecar.sharedSecret }}
            - --brokers={{ .Values.brokers.enabled }}
            - --redis={{ .Values.redis.enabled }}
            {{- end }}
          env:
            {{- include "weir.namespaceVariable" . | nindent 12 }}
            {{- if $injection.enabled }}
            # For checking proxy.yaml before it is handed out.
            - {name: WEIR_NAMESPACE, value: example}
            - {name: WEIR_SERVICE, value: example}
            - {name: WEIR_STORE, value: example}
            {{- end }}
          ports:
            - {name: https, containerPort: 9443}
            - {name: metrics, containerPort: 9645}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
          lifecycle:
            preStop: {sleep: {seconds: 5}} # until the API server has stopped calling it
          {{- include "weir.container" $injection | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory}}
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
  - {apiGroups: [''], resources: [secrets], verbs: [get], resourceNames: [weir-root, weir-brokers{{ with .Values.sidecar.sharedSecret }}, {{ quote . }}{{ end }}]}
  - {apiGroups: [''], resources: [secrets], verbs: [patch], resourceNames: [weir-brokers, weir-redis, weir-console]}
  {{- if $injection.enabled }}
  - {apiGroups: [''], resources: [configmaps], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, create, patch, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: weir-injector}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: weir-injector}
subjects: [{kind: ServiceAccount, name: weir-injector}]
