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
            # Named twice, so that a runner leaves a silent store in time and connects anew.
            - name: FERMATA_STORE
              value: "https://fermata-store:7421,https://fermata-store:7421"
