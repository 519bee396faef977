apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fermata-store
spec:
  # On sled there can be only one: a second would have data of its own.
  replicas: 1
  serviceName: fermata-store
  selector:
    matchLabels: { app.kubernetes.io/name: fermata-store }
  template:
    metadata:
      labels: { app.kubernetes.io/name: fermata-store }
    spec:
      automountServiceAccountToken: false
      # These would fill the environment with FERMATA_* variables, from the services' names.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: fermata-store }
      containers:
        - name: store
          image: fermata
          args: [store]
          env:
            - { name: FERMATA_LISTEN, value: "0.0.0.0:7421" }
            - { name: FERMATA_HTTP, value: "0.0.0.0:7423" }
            - { name: FERMATA_DATA, value: /var/lib/fermata/data }
            - { name: FERMATA_AUTH, value: /etc/fermata/store/auth.toml }
            - { name: FERMATA_LOG_FORMAT, value: json }
          ports:
            - { name: grpc, containerPort: 7421 }
            - { name: http, containerPort: 7423 }
          startupProbe:
            grpc: { port: 7421, service: liveness }
            periodSeconds: 2
            failureThreshold: 300
          # `liveness` serves while the process answers. Failing storage needs no restart.
          livenessProbe:
            grpc: { port: 7421, service: liveness }
            timeoutSeconds: 5
          readinessProbe:
            grpc: { port: 7421 }
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /etc/fermata/store, readOnly: true }
            - { name: data, mountPath: /var/lib/fermata }
      volumes:
        - name: secrets
          secret: { secretName: fermata-store }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: fermata-store
spec:
  selector: { app.kubernetes.io/name: fermata-store }
  ports:
    - { name: grpc, port: 7421 }
    - { name: http, port: 7423 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fermata-store
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: fermata-store }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fermata-store
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: fermata-store }
  ingress:
    # gRPC, from this namespace only.
    - from: [{ podSelector: {} }]
      ports: [{ port: 7421 }]
    - ports: [{ port: 7423 }]
