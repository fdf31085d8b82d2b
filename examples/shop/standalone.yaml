# The shop's policies for sidecars with no cluster, where each resource names its own Redis.
apiVersion: sluice.dev/v1alpha1
kind: RateLimit
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  redis: {url: "redis://127.0.0.1:17370"}
  rules:
  - name: per-user
    matches: [{path: {type: PathPrefix, value: /api}}]
    key: [{header: x-user}]
    limit: 20
    window: 1h
---
apiVersion: sluice.dev/v1alpha1
kind: DistributedLock
metadata: {name: orders}
spec:
  selector: {matchLabels: {app: shop}}
  redis: {nodes: ["redis://127.0.0.1:17371", "redis://127.0.0.1:17372", "redis://127.0.0.1:17373"]}
  ttl: 2s
---
apiVersion: sluice.dev/v1alpha1
kind: CanaryRelease
metadata: {name: shop}
spec:
  targetRef: {kind: Deployment, name: shop}
  steps:
  - {weight: 10, approval: Manual}
  alwaysCanary:
  - matches: [{headers: [{name: x-canary, value: always}]}]
---
apiVersion: sluice.dev/v1alpha1
kind: RateLimit
metadata: {name: sale}
spec:
  selector: {matchLabels: {app: shop}}
  redis: {url: "redis://127.0.0.1:17374"}
  rules:
  - name: units
    algorithm: Stock
    matches: [{method: POST, path: {type: Template, value: "/sale/{sku}"}}]
    key: [{pathParam: sku}]
    limit: 0
    overrides: [{values: [lamp], limit: 1000}]
  - name: per-buyer
    algorithm: Stock
    matches: [{method: POST, path: {type: Template, value: "/sale/{sku}"}}]
    key: [{pathParam: sku}, {header: x-user}]
    limit: 2
---
apiVersion: sluice.dev/v1alpha1
kind: DistributedLock
metadata: {name: payments}
spec:
  selector: {matchLabels: {app: shop}}
  redis: {nodes: ["redis://127.0.0.1:17371", "redis://127.0.0.1:17372", "redis://127.0.0.1:17373"]}
  routes:
  - name: pay
    matches: [{method: POST, path: {type: Template, value: "/sale/{sku}"}}]
    key: [{header: idempotency-key}]
    once:
      caller: [{header: x-user}]
      redis: {url: "redis://127.0.0.1:17374"}
