#!/usr/bin/env bash
# Install slotwise into .tools/newest-python, on the newest Python for which every dependency has a wheel.
set -euo pipefail
folder=.tools/newest-python
[ "$folder/installed" -nt requirements.lock ] && exit 0
if ! command -v micromamba >/dev/null; then
    echo "The test on the newest Python needs micromamba, which is not installed." >&2
    exit 0  # It then skips on a laptop, and fails in CI.
fi
rm -rf "$folder"
micromamba create --yes --quiet --prefix "$PWD/$folder" --channel conda-forge python=3.14
.venv/bin/uv pip install --quiet --python "$folder/bin/python" -c requirements.lock -e .
touch "$folder/installed"
