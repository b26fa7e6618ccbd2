#!/usr/bin/env bash
# Install Debian's Chromium, for the test that uses the Prefect UI.
set -euo pipefail
if command -v chromium >/dev/null; then
    exit 0
fi
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium
else
    echo "Put chromium on PATH to run the test of the UI." >&2
fi
