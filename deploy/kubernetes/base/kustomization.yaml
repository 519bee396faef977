# Tokens but no TLS: apply this alone only where a service mesh encrypts the traffic.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fermata
resources:
  - ../../config
  - runner.yaml
  - store.yaml
images:
  - name: fermata
    newName: registry.example.com/fermata
    newTag: 0.2.0
