"""The made-up service is a folder with one JSON file for each job. A real adapter calls an API instead."""

import json
import time
from pathlib import Path

from pydantic import BaseModel, Field

from slotwise.service import Adapter, Attempt, Phase, Status


class Options(BaseModel):
    folder: str = Field("demo-jobs", description="Where the made-up service keeps its jobs.")


class Job:
    def __init__(self, file: Path) -> None:
        self.file, self.stop_file = file, file.with_suffix(".stop")
        self.name, self.start, seconds, self.error = json.loads(file.read_text())
        stop = json.loads(self.stop_file.read_text()) if self.stop_file.exists() else None
        self.end, self.cancelled = stop or (self.start + seconds, False)
        self.active = time.time() < self.end
        self.succeeded = not (self.active or self.cancelled or self.error)

    def finish(self, cancelled: bool = False) -> None:
        if self.active:
            write(self.stop_file, [time.time(), cancelled])


class DemoAdapter(Adapter):
    # A job's file is named by the attempt's key, so a repeated start makes no second job.
    idempotent = True

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder).resolve()
        self.address = {"folder": str(self.folder)}

    def start(self, attempt: Attempt) -> str:
        if not self.find(attempt):
            name, given = attempt.parameters.get("name"), attempt.parameters
            fails = sum(job.name == name for job in jobs(self.folder)) < int(given.get("fail", 0))
            job = [name, time.time(), float(given.get("seconds", 0)), f"boom in {name}" if fails else ""]
            write(self.folder / f"{attempt.key}.json", job)
        return attempt.key

    def find(self, attempt: Attempt) -> list[str]:
        return [file.stem for file in self.folder.glob(f"{attempt.key}.json")]

    def status(self, run_id: str) -> Status:
        job = Job(self.folder / f"{run_id}.json")
        ended = Phase.CANCELLED if job.cancelled else Phase.FAILED if job.error else Phase.SUCCEEDED
        phase = Phase.ACTIVE if job.active else ended
        return Status(phase, phase.value, job.error)

    def cancel(self, run_id: str) -> None:
        Job(self.folder / f"{run_id}.json").finish(cancelled=True)


def jobs(folder: Path) -> list[Job]:
    return sorted(map(Job, folder.glob("*.json")), key=lambda job: job.start)


def write(file: Path, value: object) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_suffix(".new").write_text(json.dumps(value))
    file.with_suffix(".new").replace(file)
