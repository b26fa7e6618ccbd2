#!/usr/bin/env bash
# Install Microsoft's evaluator of Data Factory's expressions, and the .NET runtime under it, into .tools/evaluator.
set -euo pipefail
folder=.tools/evaluator
[ -e "$folder/installed" ] && exit 0
if ! command -v micromamba >/dev/null; then
    echo "The evaluator needs micromamba, which is not installed." >&2
    exit 0  # Its tests then skip on a laptop, and fail in CI.
fi
micromamba create --yes --quiet --prefix "$PWD/$folder/dotnet" --channel conda-forge dotnet-runtime=8
.venv/bin/uv pip install --quiet --python .venv --target "$folder/python" data-factory-testing-framework==1.4.4
touch "$folder/installed"
