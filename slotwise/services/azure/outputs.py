"""A pipeline run's return value and its activities' outputs, from the records of its activity runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from slotwise.common.logs import logger
from slotwise.service import Output
from slotwise.values.codec import Absent, plain

Json = Mapping[str, Any]

RETURN_VALUE = "pipelineReturnValue"
MOST_LOOKUP_ROWS = 5000


def output_of(definition: Json, activity_runs: Iterable[Json], read_run: Callable[[], Json]) -> Output:
    """An activity that ran several times, as in a loop or after a retry, has the output of its last run."""
    defined = {each.get("name"): each for each in all_activities(definition)}
    outputs: dict[str, Any] = {}
    ends: dict[str, Any] = {}
    setter = None
    for row in sorted(activity_runs, key=lambda row: str(row.get("activityRunStart") or "")):
        name, output = row["activityName"], plain(row.get("output"))
        activity = defined.get(name) or {}
        is_failed = row.get("status") == "Failed"
        ends[name] = {"status": row.get("status"), "error": plain(row.get("error")) if is_failed else None}
        if row.get("activityType") in ("SetVariable", "AppendVariable") and row.get("status") == "Succeeded":
            # The shape of these activities' output is not documented, and their input holds the value too.
            given = plain(row.get("input")) or {}
            output = {**({"value": given["value"]} if "value" in given else {}), **(output or {})}
        is_named = isinstance(output, dict) and output.get("name") == RETURN_VALUE
        if is_named or (activity.get("typeProperties") or {}).get("setSystemVariable"):
            setter = setter if is_failed else name
        # Microsoft does not say what stands in place of a secure output, so whatever does is left out.
        if output is None or (is_failed and not output) or (activity.get("policy") or {}).get("secureOutput"):
            continue
        outputs[name] = output
        if row.get("activityType") == "Lookup" and output.get("count") == MOST_LOOKUP_ROWS:
            logger().warning(
                "The Lookup %r gave exactly %s rows, which is the most that it keeps. It was probably cut short.",
                *(name, f"{MOST_LOOKUP_ROWS:,}"),
            )
    return Output(setter and _return_value(setter, outputs, read_run), outputs, ends)


def errors_of(activity_runs: Iterable[Json], otherwise: str) -> str:
    lines = []
    for activity in activity_runs:
        if activity.get("status") == "Failed":
            error = activity.get("error") or {}
            code, message = error.get("errorCode") or "none", error.get("message") or otherwise
            lines.append(f"Activity {activity.get('activityName')} failed with code {code}: {message}")
    return "\n  ".join(islice(dict.fromkeys(lines), 10))


def _return_value(setter: str, outputs: Json, read_run: Callable[[], Json]) -> Any:
    """No place is documented to hold the value, so the run and the activity are both tried."""
    value = plain(read_run().get(RETURN_VALUE)) or (outputs.get(setter) or {}).get("value")
    if isinstance(value, list) and all(isinstance(each, dict) and "key" in each for each in value):
        # This is the form in which a definition gives it.
        typed = {each["key"]: each.get("value") for each in value}
        value = {
            name: each.get("content") if isinstance(each, dict) else each for name, each in typed.items()
        }
    if not isinstance(value, dict):
        why = f"the activity {setter!r} set a return value, which the service does not show. Turn off its secure output"
        # This is an error only where the value is read, and a task may read just the activities.
        return Absent(why)
    return value


def all_activities(node: Any) -> Iterator[Json]:
    """The activities of a definition, with those inside loops and branches."""
    if isinstance(node, Mapping):
        if "name" in node and "type" in node:
            yield node
        node = list(node.values())
    for inner in node if isinstance(node, list) else ():
        yield from all_activities(inner)
