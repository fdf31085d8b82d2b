# A pod without a sidecar that runs the load generator: kubectl exec visitor -- shop visit http://shop/
apiVersion: v1
kind: Pod
metadata: {name: visitor}
spec:
  containers:
  - name: visitor
    image: sluice-shop:0.1.0
    securityContext:
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
