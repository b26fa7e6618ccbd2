"""Run seeded rounds of faults, print the counts, and exit 1 if a promise was broken."""

import shutil
import sys
import tempfile
from argparse import ArgumentParser
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import print_table
from tests.soak.play import BROKEN, DONE, KINDS, play_rounds


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument(
        "--first", type=int, default=0, help="the number of the first round, to play one again"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--only", nargs="+", choices=KINDS, default=KINDS, help="skip the other kinds' rounds"
    )
    parser.add_argument("--at-once", type=int, default=3, help="how many kinds play side by side")
    options = parser.parse_args()
    home = Path(tempfile.mkdtemp(prefix="slotwise-soak-"))
    numbers = range(options.first, options.first + options.rounds)
    rounds = [(number, KINDS[number % len(KINDS)]) for number in numbers]
    groups = [options.only[start :: options.at_once] for start in range(options.at_once)]
    # Each group of kinds has a process and a server of its own, so that a restart is the fault of one round.
    with ProcessPoolExecutor(options.at_once, get_context("spawn"), max_tasks_per_child=1) as processes:
        futures = [
            processes.submit(play_rounds, own, options.seed, home / kinds[0])
            for kinds in groups
            if (own := [(number, kind) for number, kind in rounds if kind in kinds])
        ]
    played = {kind: counts for future in futures for kind, counts in future.result().items()}
    totals = {kind: played[kind] for kind in KINDS if kind in played}
    totals["all"] = sum(totals.values(), Counter())
    print_table(
        ["count", *totals], [[name, *(row[name] for row in totals.values())] for name in DONE + BROKEN]
    )
    if any(totals["all"][name] for name in BROKEN):
        sys.exit(1)
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    main()
