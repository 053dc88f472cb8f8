{{- define "weir.proxyDefaults" -}}
# Many namespaces have a service called api, and the console replays and purges by this name.
service: ${WEIR_NAMESPACE}.${WEIR_SERVICE}
listen: 127.0.0.1:9092
metrics: 0.0.0.0:9645
data_dir: /var/lib/weir/data
policies: /etc/weir-policies
admin:
  listen: 0.0.0.0:9644
  users_file: /etc/weir-keys/admin.users
  tls: {cert_file: /etc/weir-keys/admin.crt, key_file: /etc/weir-keys/admin.key, client_ca_file: /etc/weir-keys/admin-clients.crt}
{{- if .Values.brokers.enabled }}
upstream:
  brokers:
    {{- range list 1 2 3 }}
    - weir-{{ . }}.weir.{{ $.Release.Namespace }}.svc:9092
    {{- end }}
  tls: {ca_file: /etc/weir-keys/ca.crt}
  sasl: {mechanism: SCRAM-SHA-256, username: 'namespace-${WEIR_NAMESPACE}', password_file: /etc/weir-keys/kafka.password}
{{- end }}
store:
  namespace: ${WEIR_STORE}
  key_file: /etc/weir-keys/store.key
  {{- if not .Values.redis.enabled }}
  max_bytes: 1GiB
  {{- else }}
  max_bytes: {{ div (include "weir.bytes" .Values.redis.maxMemory) 8192 }}KiB
  redis:
    url: rediss://weir-redis.{{ .Release.Namespace }}.svc:6379
    username: namespace-${WEIR_NAMESPACE}
    password_file: /etc/weir-keys/redis.password
    tls: {ca_file: /etc/weir-keys/ca.crt}
  {{- end }}
{{- end }}

{{- if .Values.injection.enabled }}
{{- $sidecar := .Values.sidecar }}
{{- $config := mustMergeOverwrite (include "weir.proxyDefaults" . | fromYaml) (deepCopy $sidecar.config) }}
{{- if not (dig "upstream" "brokers" "" $config) }}
{{- fail "without brokers.enabled, sidecar.config.upstream.brokers must name your cluster" }}
{{- end }}
{{- if not $config.store.redis }}
{{- fail "without redis.enabled, sidecar.config.store.redis must name your Redis: records in a pod's own folder would be lost with the pod" }}
{{- end }}
{{- if and .Values.brokers.enabled (dig "upstream" "brokers" "" $sidecar.config) }}
{{- fail "sidecar.config.upstream.brokers names a cluster of yours; set brokers.enabled to false, or it gets the credentials for the chart's" }}
{{- end }}
{{- $redis := dig "store" "redis" dict $sidecar.config }}
{{- if and .Values.redis.enabled (or (kindIs "string" $redis) (hasKey $redis "url")) }}
{{- fail "sidecar.config.store.redis names a Redis of yours; set redis.enabled to false, or it gets the credentials for the chart's" }}
{{- end }}
{{- $store := toString $config.store.namespace }}
{{- if or (not (contains "${WEIR_STORE}" $store)) (and .Values.redis.enabled (ne $store "${WEIR_STORE}")) }}
{{- fail "sidecar.config.store.namespace must contain ${WEIR_STORE}, and with the chart's Redis nothing else: namespaces have different keys, and cannot share a store" }}
{{- end }}
{{- if $config.store.persistent }}
{{- fail "sidecar.config.store.persistent is not true of an injected pod, whose folder is lost with it; take it out" }}
{{- end }}
{{- range list "listen" "admin" "metrics" "data_dir" "policies" "shutdown_grace" }}
{{- if hasKey $sidecar.config . }}
{{- fail (printf "the injected container depends on %s as the chart sets it; take it out of sidecar.config" .) }}
{{- end }}
{{- end }}
{{- if and $sidecar.policies $sidecar.policiesConfigMap }}
{{- fail "set sidecar.policies or sidecar.policiesConfigMap, not both" }}
{{- end }}
# The injector copies these into each namespace that has a sidecar.
apiVersion: v1
kind: ConfigMap
metadata: {name: weir-injector-config}
data:
  proxy.yaml: |
    {{- toYaml $config | nindent 4 }}
{{- if not $sidecar.policiesConfigMap }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: weir-injector-policies}
data: {{ toJson $sidecar.policies }}
{{- end }}
---
# The injector writes its endpoints: the sidecars of every namespace.
apiVersion: v1
kind: Service
metadata: {name: weir-sidecars}
spec:
  clusterIP: None
  ports: [{name: admin, port: 9644, appProtocol: tcp}]
{{- end }}
