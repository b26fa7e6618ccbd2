#!/usr/bin/env bash
# Install dbt into .tools/dbt. It has an environment of its own, because its pins are not slotwise's.
set -euo pipefail
folder=.tools/dbt
requirements=docs/example-dbt/shop/requirements.txt
[ "$folder/installed" -nt "$requirements" ] && exit 0
.venv/bin/uv venv --quiet --clear --python .venv/bin/python "$folder"
.venv/bin/uv pip install --quiet --python "$folder/bin/python" --compile-bytecode -r "$requirements"
touch "$folder/installed"
