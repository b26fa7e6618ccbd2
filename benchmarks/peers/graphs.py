"""Three graphs of sleeps in slotwise and its peers: copy then merge, all at once, and random dependencies.

They have the shapes of benchmarks/graphs.py, and are smaller, because Airflow and Dagster need a process for each slot.
slotwise learns its order from a night in which each sleep was up to a fifth off. The peers, which learn none, are
handed priorities worked out from that same night. A time runs from the first sleep's start to the last one's end.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.graphs import log_normal
from benchmarks.harness import print_table
from benchmarks.peers.contestants import CONTESTANTS, Arena, arena
from benchmarks.peers.jobs.work import Node

PEERS = ["slotwise", "prefect", "dagster", "airflow"]
Graph = tuple[dict[str, int], list[Node]]

NAP = """
import json, os, pathlib, work

def nap(name):
    work.nap(json.loads(pathlib.Path(os.environ["PEER_MARKS"]).with_name("seconds").read_text())[name])
"""


def graphs(size: int, slots: int, mean: float) -> dict[str, Graph]:
    draw, names = random.Random(5), [f"t{n}" for n in range(size)]
    tables = [
        node
        for name, each in log_normal(names, mean, 3).items()
        for node in (
            Node(f"copy_{name}", each, [], "copy", 0),
            Node(f"merge_{name}", each / 2, [f"copy_{name}"], "merge", 0),
        )
    ]
    tasks = [
        Node(name, each, draw.sample(names[:at], min(at, draw.randrange(3))), "tasks", 0)
        for at, (name, each) in enumerate(log_normal(names, mean, 5).items())
    ]
    wide = [Node(name, 10.0, [], "wide", 0) for name in names[: 4 * slots]]
    return {
        "tables": ({"copy": slots, "merge": slots}, with_priorities(tables)),
        "wide": ({"wide": len(wide)}, with_priorities(wide)),
        "random": ({"tasks": slots}, with_priorities(tasks)),
    }


def night_before(nodes: list[Node]) -> dict[str, float]:
    draw = random.Random(1)
    return {node.name: node.seconds * draw.uniform(0.8, 1.2) for node in nodes}


def longest_paths(nodes: list[Node], seconds: Mapping[str, float]) -> dict[str, float]:
    found = dict(seconds)
    for node in reversed(nodes):
        for need in node.needs:
            found[need] = max(found[need], seconds[need] + found[node.name])
    return found


def with_priorities(nodes: list[Node]) -> list[Node]:
    paths = longest_paths(nodes, night_before(nodes))
    return [node._replace(priority=round(1000 * paths[node.name])) for node in nodes]


def lower_bound(pools: dict[str, int], nodes: list[Node]) -> float:
    loads = (sum(node.seconds for node in nodes if node.pool == pool) / size for pool, size in pools.items())
    return max(*loads, *longest_paths(nodes, {node.name: node.seconds for node in nodes}).values())


def pipeline(name: str, pools: dict[str, int], nodes: list[Node]) -> dict[str, Any]:
    def task(title: str, sleep: str, **keys: Any) -> dict[str, Any]:
        return {"name": title, "python": {"function": "nap.py:nap", "param": {"name": sleep}}, **keys}

    if name != "tables":
        tasks = [task(node.name, node.name, depends_on=node.needs) for node in nodes]
        return {"name": name, "max_active_tasks": sum(pools.values()), "tasks": tasks}
    steps = [task(pool, f"{pool}_${{{{ item }}}}", concurrency=size) for pool, size in pools.items()]
    items = [node.name.removeprefix("copy_") for node in nodes if node.pool == "copy"]
    load = {"name": "load", "for_each": items, "concurrency": sum(pools.values()), "steps": steps}
    return {"name": name, "tasks": [load]}


def makespan(peer: str, place: Arena, name: str, pools: dict[str, int], nodes: list[Node]) -> float:
    command, marks = [*CONTESTANTS[peer].command, name], place.folder / "marks"
    if peer == "slotwise":
        command = ["slotwise", "pipeline", "run", "p.yaml"]
        (place.folder / "nap.py").write_text(NAP)
        (place.folder / "p.yaml").write_text(json.dumps(pipeline(name, pools, nodes)))
        (place.folder / "seconds").write_text(json.dumps({k: s / 4 for k, s in night_before(nodes).items()}))
        place.run(command)
        (place.folder / "seconds").write_text(json.dumps({node.name: node.seconds for node in nodes}))
    for pool, size in pools.items() if peer == "airflow" else ():
        place.run(["airflow", "pools", "set", pool, size, pool])
    marks.write_text("")
    place.run(command, 600)
    spans = [(float(start), float(end)) for start, end in map(str.split, marks.read_text().splitlines())]
    assert len(spans) == len(nodes), f"{len(spans)} sleeps ran, not {len(nodes)}"
    return max(end for _, end in spans) - min(spans)[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.graphs", description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--size", type=int, default=50, help="how many tables, and how many tasks")
    parser.add_argument("--slots", type=int, default=5)
    parser.add_argument("--mean", type=float, default=2, help="mean seconds of a sleep")
    options = parser.parse_args()
    wanted = graphs(options.size, options.slots, options.mean)
    bounds = {name: lower_bound(*each) for name, each in wanted.items()}
    rows = [["The lower bound", *(f"{each:.1f} s" for each in bounds.values())]]
    for peer in options.peers:
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, "graphs.json")).write_text(json.dumps(wanted))
            settings = {"PEER_GRAPHS": file, "PEER_MARKS": file.with_name("marks")}
            settings["AIRFLOW__CORE__PARALLELISM"] = 4 * options.slots
            with arena(CONTESTANTS[peer], Path(scratch), settings) as place:
                ratios = [makespan(peer, place, name, *each) / bounds[name] for name, each in wanted.items()]
        rows.append([CONTESTANTS[peer].title, *(f"{each:.2f}" for each in ratios)])
    print_table(["Over the lower bound", *wanted], rows)


if __name__ == "__main__":
    main()
