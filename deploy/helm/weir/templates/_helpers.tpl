{{/* Names are fixed: the brokers' volumes and the injector go by them. */}}

{{/* What the chart's pods share. It takes (list $ PART). */}}
{{- define "weir.pod" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with (last .).nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with (last .).tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The chart's pods have TLS of their own, and stay out of a mesh. */}}
{{- define "weir.podLabels" -}}
{app.kubernetes.io/name: {{ . }}, sidecar.istio.io/inject: 'false'}
{{- end }}

{{- define "weir.container" -}}
resources: {{ toJson .resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "weir.namespaceVariable" -}}
- name: NAMESPACE
  valueFrom:
    fieldRef: {fieldPath: metadata.namespace}
{{- end }}

{{- define "weir.volumeClaim" -}}
- metadata: {name: data}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .storageClassName }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources:
      requests: {storage: {{ .storage }}}
{{- end }}

{{/* The peers of a NetworkPolicy that admits sidecars, and the injector, which makes their users. */}}
{{- define "weir.sidecarPeers" -}}
- namespaceSelector: {}
  podSelector:
    matchExpressions: [{key: weir-inject, operator: In, values: ['true', redirect]}]
- podSelector:
    matchLabels: {app.kubernetes.io/name: weir-injector}
{{- end }}

{{/* The bytes in a quantity of Kubernetes's, or in a maxmemory of Redis's. */}}
{{- define "weir.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "mb" 1048576 "gb" 1073741824 -}}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) -}}
{{- mulf (trimSuffix $unit (toString .)) (get $units $unit) | int64 -}}
{{- end }}
