# From the repository's root: docker build -f deploy/Dockerfile -t fermata:0.2.0 .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin fermata && cp target/release/fermata /fermata

# Not a bare image: /bin/sh ends command tools when the runner is killed, tini reaps what they
# leave behind, and the certificates are for model providers.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 fermata \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --shell /usr/sbin/nologin fermata \
    && install -d -o fermata -g fermata -m 0700 /var/lib/fermata
COPY --from=build /fermata /usr/local/bin/fermata
COPY LICENSE /usr/share/doc/fermata/
USER 10001:10001
EXPOSE 7420 7421 7422 7423
ENTRYPOINT ["tini", "--", "fermata"]
CMD ["--help"]
