# PostgreSQL, two stores and two runners. See docs/deploy.md.
name: fermata-postgres

x-store: &store
  extends: { file: services.yaml, service: store }
  env_file: ${FERMATA_SECRETS:-../secrets}/postgres.env
  environment:
    FERMATA_DATABASE_URL: postgres://fermata@postgres:5432/fermata
  networks: [default, database]
  depends_on:
    postgres: { condition: service_healthy }

x-runner: &runner
  extends: { file: services.yaml, service: runner }
  environment:
    FERMATA_STORE: https://store-1:7421,https://store-2:7421
  # So that the stores are stopped last, and take the results of calls that drain.
  depends_on: [store-1, store-2]

services:
  postgres:
    image: postgres:17-bookworm
    restart: unless-stopped
    env_file: ${FERMATA_SECRETS:-../secrets}/postgres.env
    environment:
      POSTGRES_USER: fermata
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fermata]
      interval: 2s
      start_period: 60s
    networks: [database]
    volumes: ["data:/var/lib/postgresql/data"]

  store-1:
    <<: *store
    ports: ["127.0.0.1:7421:7421", "127.0.0.1:7423:7423"]

  store-2:
    <<: *store
    ports: ["127.0.0.1:7431:7421", "127.0.0.1:7433:7423"]

  runner-1:
    <<: *runner
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7422:7422"]

  runner-2:
    <<: *runner
    ports: ["127.0.0.1:7430:7420", "127.0.0.1:7432:7422"]

networks:
  # Out of the reach of the runners, and so of their tools. Its traffic is not encrypted.
  database:
    internal: true

volumes:
  data:
