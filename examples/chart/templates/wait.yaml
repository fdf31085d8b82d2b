# Helm treats a paused Deployment as ready. This Job makes the upgrade last as long as the release,
# and fail with it. Copy the file into your chart, and change the name `shop`.
apiVersion: batch/v1
kind: Job
metadata:
  name: shop-wait
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  # An eviction of this pod does not mean that the release failed.
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: shop-wait
      containers:
      - name: wait
        image: {{ .Values.sluiceImage | quote }}
        command: [sluice, canary, wait, shop]
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: shop-wait}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: shop-wait}
rules:
- {apiGroups: [sluice.dev], resources: [canaryreleases], resourceNames: [shop], verbs: [get]}
- {apiGroups: [apps], resources: [deployments], resourceNames: [shop], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: shop-wait}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shop-wait}
subjects: [{kind: ServiceAccount, name: shop-wait}]
