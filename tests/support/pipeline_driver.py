"""Running the promises on a task of a YAML pipeline."""

import json

from slotwise.testing import Driver

COMMAND_FLAGS = ("--resume", "--run-anyway")


class PipelineDriver(Driver):
    """The pipeline has one task, whose kind and options are `kind`. The shared flags become that task's keys."""

    def __init__(self, remote, slotwise, folder, name, kind):
        super().__init__(remote, slotwise, folder)
        self.name, self.kind = name, kind

    def arguments(self, items, *flags):
        words = [flag for flag in flags if flag not in COMMAND_FLAGS]
        keys = {flag.removeprefix("--"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
        task = {"name": "work", "for_each": items, **self.kind, **keys}
        (file := self.folder / "pipeline.yaml").write_text(json.dumps({"name": self.name, "tasks": [task]}))
        return ["pipeline", "run", file, *(flag for flag in flags if flag in COMMAND_FLAGS)]
