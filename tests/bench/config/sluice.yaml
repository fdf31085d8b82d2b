# Every configuration of Sluice also has a canary release in progress.
apiVersion: sluice.dev/v1alpha1
kind: CanaryRelease
metadata: {name: bench}
spec:
  steps: [{weight: 10, approval: Manual}]
  sticky: {key: [{header: x-user}]}
@MANIFESTS@
