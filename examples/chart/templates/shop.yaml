{{- /* The name includes a hash of the contents, so a configuration change alters the pod template and starts a canary. */}}
{{- $config := print "shop-" (toJson .Values.config | sha256sum | trunc 8) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $config }}
  {{- if .Values.keepConfig }}
  # The stable pods need it until the next template has been promoted.
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
data:
  {{- range $name, $value := .Values.config }}
  {{ $name }}: {{ $value | quote }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: shop}}
  template:
    metadata:
      labels: {app: shop, sluice.dev/inject: "true"}
    spec:
      containers:
      - name: shop
        image: {{ .Values.image | quote }}
        envFrom: [{configMapRef: {name: {{ $config }}}}]
        ports: [{name: http, containerPort: 8080}]
        readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app: shop}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: sluice.dev/v1alpha1
kind: CanaryRelease
metadata: {name: shop}
spec:
  targetRef: {kind: Deployment, name: shop}
  {{- toYaml .Values.release | nindent 2 }}
