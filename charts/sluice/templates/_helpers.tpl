{{/* The labels that select one component. Takes (list $ "component"). */}}
{{- define "sluice.selector" -}}
app.kubernetes.io/name: sluice
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The name and labels of an object. Takes (list $ "name" "component"). */}}
{{- define "sluice.metadata" -}}
name: {{ index . 1 | quote }}
labels:
  {{- include "sluice.selector" (list (first .) (last .)) | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The name, labels and namespace of an object in the release's namespace. */}}
{{- define "sluice.namespaced" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "sluice.metadata" . }}
{{- end }}

{{- define "sluice.image" -}}
{{ .repository }}:{{ .tag }}
{{- end }}

{{/* The settings of every pod in the chart. They meet Pod Security "restricted". */}}
{{- define "sluice.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- define "sluice.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The settings of every webhook. Takes (list $ "path"). The operator fills in caBundle. */}}
{{- define "sluice.webhook" -}}
name: {{ last . }}.sluice.dev
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Fail
{{- with (first .).Values.watchNamespaces }}
namespaceSelector:
  matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
{{- end }}
clientConfig:
  service:
    name: {{ (first .).Release.Name | quote }}
    namespace: {{ (first .).Release.Namespace | quote }}
    path: /{{ last . }}
{{- end }}

{{/* The pod template of a Redis. Takes (list $ "component" "maxmemory-policy"). */}}
{{- define "sluice.redis" -}}
{{- $root := first . }}
{{- $component := index . 1 }}
{{- $values := index $root.Values.redis $component -}}
metadata:
  labels: {{- include "sluice.selector" (list $root $component) | nindent 4 }}
spec:
  {{- include "sluice.pod" $root | nindent 2 }}
  automountServiceAccountToken: false
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "sluice.selector" (list $root $component) | nindent 14 }}
  containers:
  - name: redis
    image: {{ include "sluice.image" $root.Values.redis.image | quote }}
    imagePullPolicy: {{ $root.Values.redis.image.pullPolicy }}
    command:
    - redis-server
    - --aclfile
    - /secret/redis-users
    {{- if eq $component "ledger" }}
    {{- list "--dir" "/data" "--appendonly" "yes" "--appendfsync" "always" | toYaml | nindent 4 }}
    {{- end }}
    args: [--save, "", --maxmemory, {{ $values.maxmemory | quote }}, --maxmemory-policy, {{ last . }}]
    ports: [{name: redis, containerPort: 6379}]
    readinessProbe: {tcpSocket: {port: redis}, periodSeconds: 2}
    {{- if eq $component "locks" }}
    # A restarted node is ready once it may vote, so a rollout or a drain never takes two out at once.
    # The delay gives sidecars time to detect the restart and mark the node as joining.
    startupProbe:
      initialDelaySeconds: 5
      periodSeconds: 1
      timeoutSeconds: 3
      failureThreshold: 1000000
      exec:
        command:
        - sh
        - -c
        - >-
          read -r REDISCLI_AUTH </secret/redis-password; export REDISCLI_AUTH;
          [ "$(redis-cli eval "return #redis.call('KEYS', 'sluice:*:joining')" 0)" = 0 ]
    {{- end }}
    resources: {{ toJson $values.resources }}
    volumeMounts:
    - {name: secret, mountPath: /secret, readOnly: true}
    {{- if eq $component "ledger" }}
    - {name: data, mountPath: /data}
    {{- end }}
    {{- include "sluice.containerSecurity" . | nindent 4 }}
  volumes:
  # The operator creates this Secret when it first starts.
  - name: secret
    secret:
      secretName: {{ $root.Release.Name | quote }}
      items: [{key: redis-password, path: redis-password}, {key: redis-users, path: redis-users}]
{{- end }}
