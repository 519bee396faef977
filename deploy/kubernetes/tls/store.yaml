apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fermata-store
spec:
  template:
    spec:
      containers:
        - name: store
          env:
            - { name: FERMATA_TLS_CERT, value: /etc/fermata/store/tls.crt }
            - { name: FERMATA_TLS_KEY, value: /etc/fermata/store/tls.key }
          startupProbe:
            grpc: null
            httpGet: { scheme: HTTPS, port: http, path: /healthz }
          livenessProbe:
            grpc: null
            httpGet: { scheme: HTTPS, port: http, path: /healthz }
          readinessProbe:
            grpc: null
            httpGet: { scheme: HTTPS, port: http, path: /readyz }
