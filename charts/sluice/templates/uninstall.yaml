# This Job lists each Deployment that stays paused, in the output of `helm uninstall`.
apiVersion: batch/v1
kind: Job
metadata: {{- include "sluice.namespaced" (list . (print .Release.Name "-uninstall") "uninstall") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 1
  activeDeadlineSeconds: 120
  template:
    spec:
      {{- include "sluice.pod" . | nindent 6 }}
      restartPolicy: Never
      serviceAccountName: {{ .Release.Name | quote }}
      containers:
      - name: uninstall
        image: {{ include "sluice.image" .Values.image | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [sluice, before-uninstall]
        args: {{ toJson .Values.watchNamespaces }}
        resources: {{ toJson .Values.operator.resources }}
        {{- include "sluice.containerSecurity" . | nindent 8 }}
