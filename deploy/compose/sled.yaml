# One store on sled, and one runner. See docs/deploy.md.
name: fermata-sled

services:
  store:
    extends: { file: services.yaml, service: store }
    environment:
      FERMATA_DATA: /var/lib/fermata/data
    volumes: ["data:/var/lib/fermata"]
    ports: ["127.0.0.1:7421:7421", "127.0.0.1:7423:7423"]

  runner:
    extends: { file: services.yaml, service: runner }
    environment:
      FERMATA_STORE: https://store:7421
    # So that the store is stopped last, and takes the results of calls that drain.
    depends_on: [store]
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7422:7422"]

volumes:
  data:
