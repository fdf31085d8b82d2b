{{- define "sluice.monitored" -}}
{{ include "sluice.namespaced" (list (first .) (last .) "monitoring") }}
{{- with (first .).Values.monitoring.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
{{- $name := .Release.Name }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "sluice.monitored" (list . (print $name "-operator")) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sluice.selector" (list . "operator") | nindent 6 }}
  podMetricsEndpoints: [{port: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "sluice.monitored" (list . (print $name "-sidecars")) | nindent 2 }}
spec:
  namespaceSelector: {{ empty .Values.watchNamespaces | ternary (dict "any" true) (dict "matchNames" .Values.watchNamespaces) | toJson }}
  selector:
    matchLabels: {sluice.dev/inject: "true"}
  podMetricsEndpoints: [{port: sluice-admin}]
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "sluice.monitored" (list . $name) | nindent 2 }}
{{- /* Another installation's leader must not suppress this installation's alert. */}}
{{- $leader := printf "sluice_operator_leader{namespace=%q}" .Release.Namespace }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "sluice_operator_leader" $leader | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sluice.monitored" (list . (print $name "-dashboard")) | nindent 2 }}
    grafana_dashboard: "1"
data:
  sluice.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
