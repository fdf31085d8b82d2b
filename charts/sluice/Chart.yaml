apiVersion: v2
name: sluice
description: Rate limits, distributed locks and canary releases, with no mesh
type: application
version: 0.1.0
appVersion: 0.1.0
# For native sidecars, matchConditions and the sleep hook.
kubeVersion: ">=1.30.0-0"
