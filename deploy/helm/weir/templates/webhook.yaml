{{- if .Values.injection.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: inject-weir}
webhooks:
  - name: weir-injector.{{ .Release.Namespace }}.svc
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    # The injector fills in caBundle.
    clientConfig:
      service: {namespace: {{ quote .Release.Namespace }}, name: weir-injector, port: 9443, path: /inject}
    rules:
      - {apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    # A pod that asks for the sidecar must not start without it. The API server calls the webhook for no other pod.
    failurePolicy: Fail
    objectSelector:
      matchExpressions:
        - {key: weir-inject, operator: Exists}
        - {key: weir-inject, operator: NotIn, values: ['false']}
    matchConditions:
      - name: has-no-sidecar
        expression: "!has(object.spec.initContainers) || !object.spec.initContainers.exists(c, c.name == 'weir')"
---
apiVersion: v1
kind: Service
metadata: {name: weir-injector}
spec:
  selector: {app.kubernetes.io/name: weir-injector}
  ports: [{name: https, port: 9443}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: weir-injector}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # injectors that cannot start must not stop a drain
  selector:
    matchLabels: {app.kubernetes.io/name: weir-injector}
---
# Outside its own namespace the injector can list pods, and touch only the objects that are named here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: weir-injector}
rules:
  - {apiGroups: [''], resources: [pods], verbs: [list]}
  - {apiGroups: [''], resources: [secrets], verbs: [get, create, patch], resourceNames: [weir-sidecar-keys]}
  - {apiGroups: [''], resources: [configmaps], verbs: [create, patch], resourceNames: [weir-sidecar-config, weir-sidecar-policies, weir-sidecar-env]}
  - {apiGroups: [''], resources: [configmaps], verbs: [list], resourceNames: [weir-sidecar-env]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [get, patch], resourceNames: [inject-weir]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: weir-injector}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: weir-injector}
subjects: [{kind: ServiceAccount, name: weir-injector, namespace: {{ quote .Release.Namespace }}}]
{{- end }}
