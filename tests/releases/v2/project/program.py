"""A made-up program for `base` tasks, which is committed to a repository before they run."""

import json
import os
import sys
from pathlib import Path

name = sys.argv[1]
if name in os.environ.get("MADE_UP_FAILURES", "").split(","):
    sys.exit(f"{name} is made to fail")
with Path(os.environ["CALLS"]).open("a") as calls:
    calls.write(f"{name}\n")
Path(os.environ["SLOTWISE_OUTPUT"]).write_text(json.dumps({"region": name}))
