{{- $name := .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sluice.namespaced" (list . $name "operator") | nindent 2 }}
{{- include "sluice.roleAndBinding" (list . $name "" "sluice.clusterRules") }}
{{- include "sluice.roleAndBinding" (list . $name .Release.Namespace "sluice.operatorNamespaceRules") }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "sluice.roleAndBinding" (list $ (print $name "-tenants") . "sluice.tenantRules") }}
{{- end }}
{{- /* Whoever can view or edit a namespace's workloads can do the same to its Sluice resources. */}}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "sluice.metadata" (list $ (print $name "-" $role) "rbac") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
- apiGroups: [sluice.dev]
  resources: [ratelimits, distributedlocks, canaryreleases]
  verbs: {{ toJson $verbs }}
{{- end }}
