"""A round that plays a drawn history with real commands, and compares the jobs and the states with the model."""

import json
import sys
from collections import Counter, defaultdict, deque
from types import SimpleNamespace

import pyarrow as pa

from tests.model import documents, draw
from tests.model.histories import FAILED, SKIPPED, SUCCEEDED, UPSTREAM_FAILED, Disagreement, Turn
from tests.model.rules import Model
from tests.support.adf import Factory
from tests.support.databricks_sql import SqlWorkspace

# The function asks the round for its job's fate through a folder, since it runs in a process of its own.
STEPS = """
import json, os, pathlib, time

def job(name):
    asked = pathlib.Path({folder!r}, f"{{os.getpid()}}-{{time.time_ns()}}.new")
    asked.write_text(name)
    asked.rename(asked.with_suffix(".asked"))
    while not asked.with_suffix(".answer").exists():
        time.sleep(0.05)
    fails, output = json.loads(asked.with_suffix(".answer").read_text())
    if fails:
        raise RuntimeError("boom")
    return output
"""


class Jobs:
    """The jobs of one command on all three services, by their task's address and their item."""

    def __init__(self, seed, number, command):
        self._drawn, self.count = (seed, number, command), 0
        self.started = defaultdict(lambda: defaultdict(deque))

    def start(self, text, as_output=list):
        address = "/".join(part.partition(" ")[0] for part in text.split(" / "))
        task, _, item = address.rpartition("[") if address.endswith("]") else (address, "", "")
        earlier = self.started[task][item.removesuffix("]") or None, 1]
        fate = draw.fate_of(*self._drawn, address, len(earlier) + 1, draw.REAL)
        state = FAILED if fate.fails else SUCCEEDED
        earlier.append(job := SimpleNamespace(text=text, state=state, output=as_output(fate.output)))
        self.count += 1
        return job

    def answer_functions(self, folder):
        for asked in folder.glob("*.asked"):
            job = self.start(asked.read_text())
            asked.write_text(json.dumps([job.state == FAILED, job.output]))
            asked.rename(asked.with_suffix(".answer"))


class Drawn:
    """For a stand-in whose jobs end as `round_jobs` says."""

    round_jobs, as_output = None, list

    def add_job(self, job_id, parameters, *kind, **fields):
        drawn = self.round_jobs.start(parameters["name"], self.as_output)
        job = super().add_job(job_id, parameters, *kind, **fields)
        job.error, job.output = "boom" if drawn.state == FAILED else None, drawn.output
        return job


class DrawnFactory(Drawn, Factory):
    def as_output(self, rows):
        """A factory's pipeline returns a mapping."""
        return {"rows": rows}

    def __init__(self):
        super().__init__()
        self.activity_rows = lambda run: [
            {
                "activityName": "Return",
                "status": "Failed" if run.error else "Succeeded",
                "error": {"message": run.error},
                "output": {"name": "pipelineReturnValue", "value": run.output},
            }
        ]


class DrawnWarehouse(Drawn, SqlWorkspace):
    def answer(self, *request):
        for each in list(self.statements.values()):
            if each.job:
                each.result = pa.Table.from_pylist(each.job.output, pa.schema([("name", pa.string())]))
        return super().answer(*request)


def model_round(seed, commands):
    name, model, counts = commands.folder.name, Model(), Counter()
    (commands.folder / "steps.py").write_text(STEPS.format(folder=str(commands.folder)))
    with DrawnFactory() as factory, DrawnWarehouse() as warehouse:
        factory.save_block(name)
        warehouse.save_sql_block(name)
        commands.env |= factory.env | warehouse.env
        for number, command in enumerate(draw.history(seed, draw.REAL)):
            factory.round_jobs = warehouse.round_jobs = jobs = Jobs(seed, number, command)
            file = documents.write(command.pipeline, commands.folder, name, defaults={"poll": 0.1})
            process = commands.start(["pipeline", "run", file.name, "--format", "csv", *_flags(command)])
            while (code := process.wait(0.05)) is None:
                jobs.answer_functions(commands.folder)
            counts += Counter({"remote runs": jobs.count, "further resumes": bool(number)})
            try:
                _compare(model, command, jobs, code, process.log.read_text())
            except Disagreement as error:
                print(f"History {seed}, command {number}: {error}", file=sys.stderr)
                return counts + Counter({"unlike the model": 1})
    return counts


def _flags(command):
    again = ["--only" if command.only else "--from", command.again] if command.again else ["--resume"]
    return [] if command.verb == "run" else [*again, *["--keep-changed"] * command.keep_changed]


def _compare(model, command, jobs, code, log):
    changed = model.refuses(command)
    # A called pipeline's task can be named only once that pipeline has begun.
    if code == 2 and "has no task" in log and "/" in command.again and not jobs.count:
        return
    if bool(changed) != ("a resume would keep results that no longer match" in log):
        raise Disagreement(f"It should have been refused for {changed or 'nothing'}.")
    ends = {} if changed else model.follow(command, lambda address: Turn(jobs=jobs.started[address]))
    if extra := [job.text for task in jobs.started.values() for item in task.values() for job in item]:
        raise Disagreement(f"It should not have started {extra}.")
    for name, end in ends.items():
        if f"\n{name},{SKIPPED if end.state == UPSTREAM_FAILED else end.state}," not in log:
            raise Disagreement(f"{name} should have ended as {end.state}.")
    if (code == 0) != (not changed and all(end.has_passed for end in ends.values())):
        raise Disagreement(f"It should not have exited with {code}.")
