apiVersion: sluice.dev/v1alpha1
kind: RateLimit
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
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
  ttl: 5s
---
apiVersion: sluice.dev/v1alpha1
kind: CanaryRelease
metadata: {name: shop}
spec:
  targetRef: {kind: Deployment, name: shop}
  steps:
  - {weight: 10, approval: Manual}
  - {weight: 50, duration: 5s}
  alwaysCanary:
  - matches: [{headers: [{name: x-canary, value: always}]}]
