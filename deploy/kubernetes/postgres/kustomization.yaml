# Two stores on a PostgreSQL database that you provide, and two runners.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
components: [../tls]
patches:
  - path: store.yaml
  - path: runner.yaml
