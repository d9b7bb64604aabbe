#!/bin/sh
# Writes the images' lock files from pyproject.toml. It needs uv. A pin stays unless you pass --upgrade.
set -eu
cd "$(dirname "$0")/.."

lock() {
    name=$1 machine=$2
    shift 2
    uv pip compile --quiet --generate-hashes --no-annotate --only-binary :all: --custom-compile-command deploy/lock.sh \
        --python-version 3.11 --python-platform "$machine-manylinux_2_36" --output-file "deploy/locks/$name.txt" "$@"
}

# On x86-64, pyproject.toml asks for ONNX Runtime's GPU wheel. Resolving for Arm gives the small one, for both.
lock cpu aarch64 pyproject.toml "$@"
lock cuda x86_64 pyproject.toml --extra cuda "$@"
lock train x86_64 pyproject.toml --extra train --extra ray --constraint constraints.txt "$@"
python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' |
    lock build x86_64 - "$@"
