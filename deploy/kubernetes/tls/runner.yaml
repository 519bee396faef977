apiVersion: apps/v1
kind: Deployment
metadata:
  name: fermata-runner
spec:
  template:
    spec:
      containers:
        - name: runner
          env:
            - { name: FERMATA_TLS_CERT, value: /etc/fermata/runner/tls.crt }
            - { name: FERMATA_TLS_KEY, value: /etc/fermata/runner/tls.key }
            - { name: FERMATA_STORE, value: "https://fermata-store:7421" }
            - { name: FERMATA_STORE_CA, value: /etc/fermata/runner/ca.crt }
          startupProbe:
            grpc: null
            httpGet: { scheme: HTTPS, port: http, path: /healthz }
          livenessProbe:
            grpc: null
            httpGet: { scheme: HTTPS, port: http, path: /healthz }
          readinessProbe:
            grpc: null
            httpGet: { scheme: HTTPS, port: http, path: /readyz }
