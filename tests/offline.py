"""Run a slotwise command with no Azure: `python -m tests.offline pipeline run docs/example-pipeline/nightly.yaml`.

The block data-factory/prod leads to the tests' stand-in, which has the pipeline copy_table. The runs are kept in
.offline/, apart from your own Prefect server and its blocks.
"""

import os
import sys
from pathlib import Path

from slotwise.testing.processes import OFFLINE


def main(arguments):
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ.update(OFFLINE, PREFECT_HOME=str(Path(".offline").absolute()))
    os.environ["PREFECT_PROFILES_PATH"] = str(Path(".offline/profiles.toml").absolute())

    from slotwise.cli import main as slotwise
    from slotwise.cli.server import prefect_server
    from tests.support.adf import Factory

    with Factory() as factory, prefect_server():
        os.environ.update(factory.env)
        factory.pipelines["copy_table"] = dict.fromkeys(["table", "since", "day", "slotwise_key"], "String")
        factory.save_block("prod")
        return slotwise(arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
