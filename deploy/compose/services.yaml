# What sled.yaml and postgres.yaml share. It is not meant to be started.
x-confined: &confined
  image: fermata:0.2.0
  pull_policy: never
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  store:
    <<: *confined
    command: [store]
    environment:
      FERMATA_LISTEN: 0.0.0.0:7421
      FERMATA_HTTP: 0.0.0.0:7423
      FERMATA_AUTH: /etc/fermata/store/auth.toml
      FERMATA_TLS_CERT: /etc/fermata/store/tls.crt
      FERMATA_TLS_KEY: /etc/fermata/store/tls.key
    volumes:
      # Folders, not files: a mounted file would miss an editor's save, and so a revocation.
      - ${FERMATA_SECRETS:-../secrets}/store:/etc/fermata/store:ro

  runner:
    <<: *confined
    command: [runner]
    env_file: ${FERMATA_SECRETS:-../secrets}/runner.env
    environment:
      FERMATA_LISTEN: 0.0.0.0:7420
      FERMATA_HTTP: 0.0.0.0:7422
      FERMATA_CONFIG: /etc/fermata/config/fermata.toml
      FERMATA_AUTH: /etc/fermata/runner/auth.toml
      FERMATA_TLS_CERT: /etc/fermata/runner/tls.crt
      FERMATA_TLS_KEY: /etc/fermata/runner/tls.key
      FERMATA_STORE_CA: /etc/fermata/runner/ca.crt
      FERMATA_DRAIN_TIMEOUT: 25s
    stop_grace_period: 40s
    volumes:
      - ../config:/etc/fermata/config:ro
      - ${FERMATA_SECRETS:-../secrets}/runner:/etc/fermata/runner:ro
