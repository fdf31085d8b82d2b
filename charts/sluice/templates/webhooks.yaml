# The webhooks fail closed. They match only objects that have opted in, so an operator outage affects no other workload.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "sluice.metadata" (list . .Release.Name "operator") | nindent 2 }}
webhooks:
- {{- include "sluice.webhook" (list . "validate") | nindent 2 }}
  rules:
  - apiGroups: [sluice.dev]
    apiVersions: [v1alpha1]
    resources: [ratelimits, distributedlocks, canaryreleases]
    operations: [CREATE, UPDATE]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "sluice.metadata" (list . .Release.Name "operator") | nindent 2 }}
webhooks:
- {{- include "sluice.webhook" (list . "inject") | nindent 2 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  objectSelector:
    matchLabels: {sluice.dev/inject: "true"}
- {{- include "sluice.webhook" (list . "pause") | nindent 2 }}
  # Another webhook may change the template after this one has seen it.
  reinvocationPolicy: IfNeeded
  rules:
  - {apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [UPDATE]}
  # An objectSelector cannot see a template's labels. A condition that fails to evaluate rejects
  # the write, so every step is guarded.
  matchConditions:
  - name: opted-in
    expression: >-
      has(oldObject.spec.template.metadata) && has(oldObject.spec.template.metadata.labels)
      && 'sluice.dev/inject' in oldObject.spec.template.metadata.labels
      && oldObject.spec.template.metadata.labels['sluice.dev/inject'] == 'true'
