# 1,000 lamps, two at most for each buyer, and each payment made once. It needs the chart's ledger.
apiVersion: sluice.dev/v1alpha1
kind: RateLimit
metadata: {name: sale}
spec:
  selector: {matchLabels: {app: shop}}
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
  routes:
  - name: pay
    matches: [{method: POST, path: {type: Template, value: "/sale/{sku}"}}]
    key: [{header: idempotency-key}]
    once:
      caller: [{header: x-user}]
