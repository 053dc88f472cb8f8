{{- if and .Values.injection.enabled .Values.redis.enabled }}
{{- $maxMemory := include "weir.bytes" .Values.redis.maxMemory | int64 }}
{{- with dig "limits" "memory" "" .Values.redis.resources }}
{{- if lt (include "weir.bytes" . | int64) (mul 2 $maxMemory) }}
{{- fail "redis.resources.limits.memory must be twice redis.maxMemory: Redis would be killed as it fills, and again as it loads the records" }}
{{- end }}
{{- end }}
{{- if lt (include "weir.bytes" .Values.redis.storage | int64) (mul 4 $maxMemory) }}
{{- fail "redis.storage must be four times redis.maxMemory: Redis exits when it cannot write its log" }}
{{- end }}
# Where injected sidecars keep what they have acknowledged, so that it outlives their pods.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: weir-redis}
spec:
  serviceName: weir-redis
  selector:
    matchLabels: {app.kubernetes.io/name: weir-redis}
  template:
    metadata:
      labels: {{ include "weir.podLabels" "weir-redis" }}
    spec:
      automountServiceAccountToken: false
      {{- include "weir.pod" (list . .Values.redis) | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command:
            - sh
            - -ec
            # The injector's users are kept in the ACL file, beside the default user, whose password is the Secret's.
            - |
              cd /var/lib/redis
              touch users.acl
              sed '/^user default /d' users.acl >users.new
              echo "user default on >`cat /etc/weir-keys/password` ~* &* +@all" >>users.new
              sync users.new
              mv users.new users.acl
              exec redis-server --dir /var/lib/redis --aclfile /var/lib/redis/users.acl \
                --appendonly yes --appendfsync always --save '' --maxmemory {{ .Values.redis.maxMemory }} --maxmemory-policy noeviction \
                --port 0 --tls-port 6379 --tls-auth-clients no --tls-cert-file /etc/weir-keys/tls.crt --tls-key-file /etc/weir-keys/tls.key
          ports:
            - {name: tls, containerPort: 6379}
          startupProbe:
            tcpSocket: {port: tls}
            periodSeconds: 1
            failureThreshold: 60
          {{- include "weir.container" .Values.redis | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/redis}
            - {name: keys, mountPath: /etc/weir-keys, readOnly: true}
      volumes:
        - {name: keys, secret: {secretName: weir-redis}} # which the injector makes
  volumeClaimTemplates:
    {{- include "weir.volumeClaim" .Values.redis | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {name: weir-redis}
spec:
  selector: {app.kubernetes.io/name: weir-redis}
  ports: [{name: tls, port: 6379, appProtocol: tcp}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: weir-redis}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: weir-redis}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from:
        {{- include "weir.sidecarPeers" . | nindent 8 }}
{{- end }}
