{{- if .Values.redis.ledger.enabled }}
{{- $name := print .Release.Name "-ledger" }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "sluice.namespaced" (list . $name "ledger") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "sluice.selector" (list . "ledger") | nindent 6 }}
  template: {{- include "sluice.redis" (list . "ledger" "noeviction") | nindent 4 }}
  # The claim is kept when the Helm release is uninstalled.
  volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: {{ .Values.redis.ledger.storage | quote }}}}
      {{- with .Values.redis.ledger.storageClassName }}
      storageClassName: {{ quote . }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "sluice.namespaced" (list . $name "ledger") | nindent 2 }}
spec:
  selector: {{- include "sluice.selector" (list . "ledger") | nindent 4 }}
  ports: [{name: redis, port: 6379, targetPort: redis}]
{{- end }}
