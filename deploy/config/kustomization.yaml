# The map's name holds a hash, so a changed config restarts the runners.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: fermata-config
    files: [fermata.toml]
