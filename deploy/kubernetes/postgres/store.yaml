apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fermata-store
spec:
  replicas: 2
  podManagementPolicy: Parallel
  volumeClaimTemplates: null
  template:
    spec:
      containers:
        - name: store
          env:
            - { name: FERMATA_DATA, $patch: delete }
            - name: FERMATA_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: fermata-database, key: url }
          volumeMounts:
            - { mountPath: /var/lib/fermata, $patch: delete }
