# TLS on every hop. The kubelet's gRPC probes cannot speak it, so HTTPS probes take their place.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: runner.yaml
  - path: store.yaml
