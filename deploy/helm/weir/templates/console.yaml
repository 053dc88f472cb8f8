{{- if and .Values.injection.enabled .Values.console.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: weir-console}
spec:
  # One, since it keeps a replay's count in memory.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weir-console}
  template:
    metadata:
      labels: {{ include "weir.podLabels" "weir-console" }}
    spec:
      automountServiceAccountToken: false
      {{- include "weir.pod" (list . .Values.console) | nindent 6 }}
      containers:
        - name: console
          image: {{ quote .Values.image }}
          args:
            - console
            - --admin=dns:weir-sidecars.$(NAMESPACE).svc:9644
            - --admin-ca-file=/etc/weir-keys/ca.crt
            - --admin-cert-file=/etc/weir-keys/client.crt
            - --admin-key-file=/etc/weir-keys/client.key
            - --sidecar-token-file=/etc/weir-keys/sidecars.token
            - --listen=0.0.0.0:9646
            - --tls-cert-file=/etc/weir-keys/tls.crt
            - --tls-key-file=/etc/weir-keys/tls.key
            - --users-file=/etc/weir-users/users
            - --log-format=json
          env:
            {{- include "weir.namespaceVariable" . | nindent 12 }}
          ports:
            - {name: https, containerPort: 9646}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
          {{- include "weir.container" .Values.console | nindent 10 }}
          volumeMounts:
            - {name: keys, mountPath: /etc/weir-keys, readOnly: true}
            - {name: users, mountPath: /etc/weir-users, readOnly: true}
      volumes:
        - {name: keys, secret: {secretName: weir-console}} # which the injector makes
        - {name: users, secret: {secretName: {{ .Values.console.usersSecret | default "weir-console" | quote }}}}
---
apiVersion: v1
kind: Service
metadata: {name: weir-console}
spec:
  selector: {app.kubernetes.io/name: weir-console}
  ports: [{name: https, port: 9646}]
{{- end }}
