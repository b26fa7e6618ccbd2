"""Which tasks of a Databricks job get its parameters.

Tasks that take parameters by name get all of them. The others get only what they refer to, as
`{{job.parameters.NAME}}`, and would run with their defaults without a word.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from slotwise.common.errors import SlotwiseError

REFERENCE = re.compile(r"\{\{\s*job\.parameters\.`?([\w.-]+)`?\s*\}\}")
# The kinds of task that take parameters by name, and the field that holds them.
BY_NAME = {
    "notebook_task": "base_parameters",
    "sql_task": "parameters",
    "run_job_task": "job_parameters",
    "python_wheel_task": "named_parameters",
}
BY_REFERENCE = {"spark_python_task", "spark_jar_task", "spark_submit_task", "dbt_task", "condition_task"}

Task = dict[str, Any]


def tasks_of(job: Mapping[str, Any]) -> Iterator[Task]:
    """The job's tasks, with each for-each task replaced by the task that it repeats."""
    for task in job.get("tasks") or []:
        yield (task.get("for_each_task") or {}).get("task") or task


def needs_references(task: Task) -> bool:
    """False for a kind of task that is not known here, since Databricks may well pass it the parameters."""
    # A wheel takes positional parameters or named ones, never both.
    return bool(BY_REFERENCE & task.keys() or (task.get("python_wheel_task") or {}).get("parameters"))


def received_by_job(settings: Mapping[str, Any]) -> set[str] | None:
    """The names of the parameters that reach a task of the job. None where any name would."""
    if settings.get("tasks") and all(map(needs_references, tasks_of(settings))):
        return set(REFERENCE.findall(json.dumps(settings)))
    return None


def refuse_unused(names: Collection[str], target: str) -> None:
    if names:
        name = min(names)
        raise SlotwiseError(
            f"no task of {target} takes the parameter {name!r}.",
            f"Write {{{{job.parameters.{name}}}}} where its value belongs.",
        )
