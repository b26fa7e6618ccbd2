"""Show one history step by step, or with two numbers, play the seeds between them and list those that fail."""

import gc
import sys
import time
from collections import Counter

from tests.model import draw
from tests.model.histories import Disagreement, Task
from tests.model.simulator import simulated


def show(play, seed):
    shown, plain = {}, vars(Task("", None))
    for number, command in enumerate(draw.history(seed)):
        for title, task in command.pipeline.walk():
            keys = {key: value for key, value in vars(task).items() if value != plain[key] and key != "calls"}
            if shown.get(title) != keys:
                print(f"From command {number}, {title}:", *(f"{key}={keys[key]}" for key in list(keys)[1:]))
            shown[title] = keys
    play(seed, say=print)


def main(first, last=None):
    gc.set_threshold(50_000, 50)
    with simulated() as play:
        if last is None:
            return show(play, first)
        counts, began = Counter(), time.process_time()
        for seed in range(first, last):
            try:
                counts += play(seed)
            except Disagreement as error:
                counts["disagreements"] += 1
                print(error)
            except Exception as error:
                error.add_note(f"It was raised in history {seed}.")
                raise
        print(dict(counts), f"in {time.process_time() - began:.1f} s of processor time")
        return bool(counts["disagreements"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
