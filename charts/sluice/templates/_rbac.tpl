{{/* A role and its binding to the operator. Takes (list $ "name" "namespace, empty for a ClusterRole" "name of the rules template"). */}}
{{- define "sluice.roleAndBinding" }}
{{- $root := first . }}
{{- $name := index . 1 }}
{{- $namespace := index . 2 }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := include "sluice.metadata" (list $root $name "operator") }}
{{- if $namespace }}{{ $metadata = printf "namespace: %q\n%s" $namespace $metadata }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- $metadata | nindent 2 }}
rules: {{- include (last .) $root }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects: [{kind: ServiceAccount, name: {{ $root.Release.Name | quote }}, namespace: {{ $root.Release.Namespace | quote }}}]
{{- end }}

{{- define "sluice.clusterRules" }}
# To check that a resource's author has the permissions that the resource uses.
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# To authenticate a sidecar's pod.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
# To read each pod's zone.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
# To set caBundle in its own webhooks.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ .Release.Name | quote }}]
  verbs: [list, watch, patch]
{{- end }}

{{/* The rules for the operator's namespace: its Secret and its leader election Lease. */}}
{{- define "sluice.operatorNamespaceRules" }}
{{- range $group, $resource := dict "" "secrets" "coordination.k8s.io" "leases" }}
# RBAC cannot confine create to one name.
- apiGroups: [{{ quote $group }}]
  resources: [{{ $resource }}]
  verbs: [create]
- apiGroups: [{{ quote $group }}]
  resources: [{{ $resource }}]
  resourceNames: [{{ $.Release.Name | quote }}]
  verbs: [get, list, watch, update, patch]
{{- end }}
{{- end }}

{{/* The rules for each watched namespace. */}}
{{- define "sluice.tenantRules" }}
- apiGroups: [sluice.dev]
  resources: [ratelimits, distributedlocks, canaryreleases]
  verbs: [list, watch]
- apiGroups: [sluice.dev]
  resources: [ratelimits/status, distributedlocks/status, canaryreleases/status]
  verbs: [update]
- apiGroups: [""]
  resources: [pods, services]
  verbs: [list, watch]
# The operator requests only Secrets with the label sluice.dev/readable, but RBAC cannot express that.
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
# To read the Pod Security level, and to check that the ConfigMaps and Secrets of stable pods exist. Only metadata is requested.
- apiGroups: [""]
  resources: [namespaces, configmaps, secrets]
  verbs: [get]
# To unpause a Deployment at promotion, and to revert a rejected template.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, watch, patch]
# To run canaries.
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}
