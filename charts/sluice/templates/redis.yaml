{{- if .Values.redis.enabled }}
{{- $limits := print .Release.Name "-limits" }}
{{- $locks := print .Release.Name "-locks" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sluice.namespaced" (list . $limits "limits") | nindent 2 }}
spec:
  replicas: 1
  # Two servers running at the same time would each admit the whole limit.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "sluice.selector" (list . "limits") | nindent 6 }}
  template: {{- include "sluice.redis" (list . "limits" "volatile-ttl") | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "sluice.namespaced" (list . $limits "limits") | nindent 2 }}
spec:
  selector: {{- include "sluice.selector" (list . "limits") | nindent 4 }}
  ports: [{name: redis, port: 6379, targetPort: redis}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "sluice.namespaced" (list . $locks "locks") | nindent 2 }}
spec:
  replicas: {{ .Values.redis.locks.nodes }}
  serviceName: {{ $locks }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "sluice.selector" (list . "locks") | nindent 6 }}
  template: {{- include "sluice.redis" (list . "locks" "noeviction") | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sluice.namespaced" (list . $locks "locks") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "sluice.selector" (list . "locks") | nindent 6 }}
{{- /* Each node has a Service whose address survives a pod restart, so that a cached DNS record cannot delay reconnection. */}}
{{- range until (int .Values.redis.locks.nodes) }}
---
apiVersion: v1
kind: Service
metadata: {{- include "sluice.namespaced" (list $ (print $locks "-" .) "locks") | nindent 2 }}
spec:
  # A node is not ready until sidecars have reached it and let it vote.
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: {{ $locks }}-{{ . }}}
  ports: [{name: redis, port: 6379, targetPort: redis}]
{{- end }}
{{- end }}
