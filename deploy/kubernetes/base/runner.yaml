apiVersion: apps/v1
kind: Deployment
metadata:
  name: fermata-runner
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: fermata-runner }
  template:
    metadata:
      labels: { app.kubernetes.io/name: fermata-runner }
    spec:
      # Above preStop and FERMATA_DRAIN_TIMEOUT together, or calls in flight end as UNKNOWN.
      terminationGracePeriodSeconds: 45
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
            matchLabels: { app.kubernetes.io/name: fermata-runner }
      containers:
        - name: runner
          image: fermata
          args: [runner]
          envFrom:
            - secretRef: { name: fermata-runner-env }
          env:
            - { name: FERMATA_LISTEN, value: "0.0.0.0:7420" }
            - { name: FERMATA_HTTP, value: "0.0.0.0:7422" }
            - { name: FERMATA_STORE, value: "http://fermata-store:7421" }
            - { name: FERMATA_CONFIG, value: /etc/fermata/config/fermata.toml }
            - { name: FERMATA_AUTH, value: /etc/fermata/runner/auth.toml }
            - { name: FERMATA_DRAIN_TIMEOUT, value: 25s }
            - { name: FERMATA_LOG_FORMAT, value: json }
          lifecycle:
            # Time for the service to stop sending new connections here.
            preStop:
              exec: { command: [sleep, "5"] }
          ports:
            - { name: grpc, containerPort: 7420 }
            - { name: http, containerPort: 7422 }
          startupProbe:
            grpc: { port: 7420, service: liveness }
            periodSeconds: 2
            failureThreshold: 60
          # `liveness` serves while the process answers. A lost store needs no restart.
          livenessProbe:
            grpc: { port: 7420, service: liveness }
            timeoutSeconds: 5
          readinessProbe:
            grpc: { port: 7420 }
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
            - { name: config, mountPath: /etc/fermata/config, readOnly: true }
            - { name: secrets, mountPath: /etc/fermata/runner, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: fermata-config }
        - name: secrets
          secret: { secretName: fermata-runner }
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: fermata-runner
spec:
  selector: { app.kubernetes.io/name: fermata-runner }
  ports:
    - { name: grpc, port: 7420 }
    - { name: http, port: 7422 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fermata-runner
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: fermata-runner }
