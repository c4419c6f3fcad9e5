#!/usr/bin/env bash
# Run Python in the project's own environment, which the first call sets up in .venv.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)

if ! cmp -s "$root/pyproject.toml" "$root/.venv/installed.toml"; then
  echo "Installing ite_nets and its dependencies into $root/.venv" >&2
  [ -x "$root/.venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
  "$root/.venv/bin/pip" install --quiet --editable "$root[dev]"
  cp "$root/pyproject.toml" "$root/.venv/installed.toml"
fi
exec "$root/.venv/bin/python" "$@"
