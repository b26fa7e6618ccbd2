"""Run `slotwise ARGUMENTS` of release 5c194bb, and note in digests.jsonl what each digest was made from."""

import json
import sys
from pathlib import Path

from slotwise.common import digest as module

released = module.digest


def digest(*values):
    with Path("digests.jsonl").open("a") as notes:
        notes.write(json.dumps([released(*values), values], default=str) + "\n")
    return released(*values)


if __name__ == "__main__":
    module.digest = digest
    from slotwise.cli import main

    sys.exit(main())
