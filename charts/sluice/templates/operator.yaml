{{- $name := .Release.Name }}
{{- $sidecar := dict "image" (include "sluice.image" .Values.image) "imagePullPolicy" .Values.image.pullPolicy "resources" .Values.sidecar.resources }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sluice.namespaced" (list . (print $name "-operator") "operator") | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  # The delay lets the Service add the pod, so that the webhooks work once `helm --wait` returns.
  minReadySeconds: 3
  selector:
    matchLabels: {{- include "sluice.selector" (list . "operator") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sluice.selector" (list . "operator") | nindent 8 }}
    spec:
      {{- include "sluice.pod" . | nindent 6 }}
      topologySpreadConstraints:
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - topologyKey: {{ . }}
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {{- include "sluice.selector" (list $ "operator") | nindent 12 }}
      {{- end }}
      serviceAccountName: {{ $name | quote }}
      containers:
      - name: operator
        image: {{ include "sluice.image" .Values.image | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [sluice-operator]
        args:
        - --name={{ $name }}
        - --namespace={{ .Release.Namespace }}
        - {{ print "--log=" .Values.operator.logLevel | quote }}
        - {{ print "--capture=" .Values.capture | quote }}
        - {{ print "--sidecar=" (toJson $sidecar) | quote }}
        {{- range .Values.watchNamespaces }}
        - --watch-namespace={{ . }}
        {{- end }}
        {{- range .Values.trustedProxies }}
        - {{ print "--trusted-proxy=" . | quote }}
        {{- end }}
        {{- if .Values.redis.enabled }}
        - --limit-redis=redis://{{ $name }}-limits.{{ .Release.Namespace }}.svc
        {{- range until (int .Values.redis.locks.nodes) }}
        - --lock-node=redis://{{ $name }}-locks-{{ . }}.{{ $.Release.Namespace }}.svc
        {{- end }}
        {{- end }}
        {{- if .Values.redis.ledger.enabled }}
        - --ledger=redis://{{ $name }}-ledger.{{ .Release.Namespace }}.svc
        {{- end }}
        env:
        - {name: SLUICE_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: SLUICE_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        ports:
        - {name: metrics, containerPort: 8081}
        - {name: webhooks, containerPort: 8443}
        - {name: policy, containerPort: 8444}
        startupProbe:
          httpGet: {scheme: HTTPS, port: webhooks, path: /healthz}
          periodSeconds: 1
          failureThreshold: 300
        livenessProbe:
          httpGet: {scheme: HTTPS, port: webhooks, path: /healthz}
          timeoutSeconds: 5
          failureThreshold: 6
        # The API server continues to call a terminating pod until its endpoint is removed.
        lifecycle: {preStop: {sleep: {seconds: 3}}}
        terminationMessagePolicy: FallbackToLogsOnError
        resources: {{ toJson .Values.operator.resources }}
        {{- include "sluice.containerSecurity" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "sluice.namespaced" (list . $name "operator") | nindent 2 }}
spec:
  selector: {{- include "sluice.selector" (list . "operator") | nindent 4 }}
  ports:
  - {name: webhooks, port: 443, targetPort: webhooks}
  - {name: policy, port: 8444, targetPort: policy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sluice.namespaced" (list . (print $name "-operator") "operator") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "sluice.selector" (list . "operator") | nindent 6 }}
