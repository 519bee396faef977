#!/bin/sh
# Generates the package `fermata.v1`, with type stubs, from the protos.
set -eu
cd "$(dirname "$0")"
python3 -m grpc_tools.protoc --proto_path=../../proto \
  --python_out=. --grpc_python_out=. --mypy_out=quiet:. --mypy_grpc_out=quiet:. \
  ../../proto/fermata/v1/*.proto
