#!/bin/sh
# Checks the files here with their own tools, without starting anything.
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

touch "$scratch/runner.env" "$scratch/postgres.env"
for engine in sled postgres; do
  FERMATA_SECRETS=$scratch docker-compose -f compose/$engine.yaml config --quiet
done

for variant in base sled postgres; do
  kustomize build kubernetes/$variant >/dev/null
done

for unit in systemd/*.service; do
  copy=$scratch/${unit##*/}
  # The executable must exist, and an unknown key draws only a warning.
  sed 's|/usr/local/bin/fermata|/bin/true|' "$unit" >"$copy"
  systemd-analyze verify "$copy" 2>"$scratch/said" || { cat "$scratch/said" && exit 1; }
  if grep fermata "$scratch/said"; then exit 1; fi
  systemd-analyze security --offline=true --threshold=20 "$copy" >"$scratch/said" ||
    { cat "$scratch/said" && exit 1; }
done

promtool check config --syntax-only prometheus/prometheus.yaml
promtool check rules prometheus/alerts.yaml
promtool test rules prometheus/alerts.test.yaml
